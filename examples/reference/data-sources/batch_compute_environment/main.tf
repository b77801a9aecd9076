terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_batch_compute_environment" "shared" {
  name = "shared"
}

output "arn" {
  value = data.muster_batch_compute_environment.shared.arn
}
