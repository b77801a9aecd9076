terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

action "muster_stop_compute_fleet" "evening" {
  config {
    cluster_name = "shared"
  }
}
