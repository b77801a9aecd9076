terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "subnets" {
  description = "The subnets that instances start in."
  type        = list(string)
}

variable "security_groups" {
  description = "The instances' security groups."
  type        = list(string)
}

resource "muster_batch_compute_environment" "rendering" {
  name = "rendering"
  type = "MANAGED"

  compute_resources {
    type                = "EC2"
    allocation_strategy = "BEST_FIT_PROGRESSIVE" # lets later changes happen in place
    instance_type       = ["c6i", "m6i"]
    instance_role       = "ecsInstanceRole"
    max_vcpus           = 64
    subnets             = var.subnets
    security_group_ids  = var.security_groups
  }
}
