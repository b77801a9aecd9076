terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_kueue_local_queue" "experiments" {
  namespace     = "default"
  name          = "experiments"
  cluster_queue = "shared"
}
