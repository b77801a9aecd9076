terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

action "muster_batch_submit_job" "reindex" {
  config {
    name                = "reindex"
    job_queue           = "shared"
    job_definition      = "shared"
    container_overrides = jsonencode({ command = ["echo", "reindexing"] })
  }
}
