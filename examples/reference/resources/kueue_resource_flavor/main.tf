terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_kueue_resource_flavor" "a100" {
  name        = "gpu-a100"
  node_labels = { "nvidia.com/gpu.product" = "NVIDIA-A100-SXM4-80GB" }
  tolerations = [{ key = "nvidia.com/gpu", operator = "Exists", effect = "NoSchedule" }]
}
