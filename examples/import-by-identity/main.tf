# Imports a local queue that someone has made by hand, by its identity. That needs Terraform 1.12 or later.
# Leave out the resource, and `terraform plan -generate-config-out=queue.tf` writes it.

terraform {
  required_version = ">= 1.12"
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

import {
  to       = muster_kueue_local_queue.handmade
  identity = { namespace = "default", name = "handmade" }
}

resource "muster_kueue_local_queue" "handmade" {
  name          = "handmade"
  cluster_queue = "shared"
}
