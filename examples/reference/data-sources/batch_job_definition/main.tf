terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_batch_job_definition" "shared" {
  name = "shared"
}

output "latest_revision" {
  value = data.muster_batch_job_definition.shared.revision
}
