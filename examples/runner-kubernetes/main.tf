# A GitHub runner with one GPU, in the namespace of your kubeconfig's context. Export CML_TOKEN first.
# rbac.yaml holds the permissions that this needs.

terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "repo" {
  description = "Such as https://github.com/OWNER/NAME."
  type        = string
}

resource "muster_cml_runner" "trainer" {
  cloud  = "kubernetes"
  name   = "trainer"
  driver = "github"
  repo   = var.repo
  labels = "cml,gpu"

  instance_type = "m"
  instance_gpu  = "l4"
  max_lifetime  = "6h"
  metadata      = { team = "ml" }

  # Without a selector, any node that has an L4 will do. `infer` becomes the GPU's model, nvidia-l4.
  kubernetes_node_selector = { "cloud.google.com/gke-accelerator" = "infer" }
}
