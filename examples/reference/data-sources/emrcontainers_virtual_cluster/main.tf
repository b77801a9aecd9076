terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "virtual_cluster_id" {
  description = "The id of an EMR virtual cluster."
  type        = string
}

data "muster_emrcontainers_virtual_cluster" "shared" {
  virtual_cluster_id = var.virtual_cluster_id
}

output "eks_cluster" {
  value = data.muster_emrcontainers_virtual_cluster.shared.container_provider[0].id
}
