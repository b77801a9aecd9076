terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_cluster" "shared" {
  cluster_name    = "shared"
  max_log_streams = 0
}

output "head_node" {
  value = data.muster_cluster.shared.cluster.headNode.privateIpAddress
}
