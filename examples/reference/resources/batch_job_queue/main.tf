terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_batch_compute_environment" "shared" {
  name = "shared"
}

resource "muster_batch_job_queue" "urgent" {
  name     = "urgent"
  priority = 100

  compute_environment_order {
    order               = 1
    compute_environment = data.muster_batch_compute_environment.shared.arn
  }
}
