terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_batch_job_queue" "shared" {
  name = "shared"
}

output "environments" {
  value = data.muster_batch_job_queue.shared.compute_environment_order[*].compute_environment
}
