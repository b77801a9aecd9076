terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_compute_fleet_status" "shared" {
  cluster_name   = "shared"
  status_request = "START_REQUESTED"
}
