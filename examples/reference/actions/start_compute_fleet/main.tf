terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

action "muster_start_compute_fleet" "morning" {
  config {
    cluster_name = "shared"
  }
}
