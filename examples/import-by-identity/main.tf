# Imports the queue of examples/batch-queue by its identity, with Terraform 1.12 or later:
#
#   terraform plan -generate-config-out=queue.tf -var queue_arn=...
#   terraform apply -var queue_arn=...

terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "queue_arn" {
  type = string
}

import {
  to       = muster_batch_job_queue.main
  identity = { arn = var.queue_arn }
}
