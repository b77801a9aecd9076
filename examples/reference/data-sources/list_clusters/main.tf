terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_list_clusters" "ready" {
  cluster_status = ["CREATE_COMPLETE", "UPDATE_COMPLETE"]
}

output "names" {
  value = data.muster_list_clusters.ready.clusters[*].clusterName
}
