terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_batch_job" "migrate" {
  name           = "migrate"
  job_queue      = "shared"
  job_definition = "shared"

  container_overrides = jsonencode({ command = ["echo", "migrating"] })
  triggers            = { schema = "42" } # another value submits another job
}

output "status" {
  value = muster_batch_job.migrate.status
}
