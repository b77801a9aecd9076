terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_compute_fleet_status" "shared" {
  cluster_name = "shared"
}

output "status" {
  value = data.muster_compute_fleet_status.shared.status
}
