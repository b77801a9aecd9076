terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "eks_cluster" {
  description = "An EKS cluster in which EMR may use the namespace etl."
  type        = string
}

resource "muster_emrcontainers_virtual_cluster" "etl" {
  name = "etl"

  container_provider {
    id   = var.eks_cluster
    type = "EKS"

    info {
      eks_info {
        namespace = "etl"
      }
    }
  }
}
