terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

provider "muster" {
  region = "us-east-1"

  default_tags {
    tags = { team = "ml" }
  }
}

data "muster_list_clusters" "all" {}

output "clusters" {
  value = data.muster_list_clusters.all.clusters[*].clusterName
}
