terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_kueue_local_queue" "shared" {
  namespace = "default"
  name      = "shared"
}

output "cluster_queue" {
  value = data.muster_kueue_local_queue.shared.cluster_queue
}
