# Actions, for Terraform 1.14 or later. Run one by its name:
#
#   terraform apply -invoke=action.muster_stop_compute_fleet.night
#
# A plain apply registers the definition, and then submits the smoke test.

terraform {
  required_version = ">= 1.14"
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "existing_cluster" {
  description = "The name of a ParallelCluster cluster."
  type        = string
}

variable "existing_queue" {
  description = "The name of a Batch job queue that has no scheduling policy."
  type        = string
}

variable "image" {
  type    = string
  default = "busybox:1.37"
}

action "muster_stop_compute_fleet" "night" {
  config {
    cluster_name = var.existing_cluster
  }
}

action "muster_start_compute_fleet" "morning" {
  config {
    cluster_name = var.existing_cluster
  }
}

resource "muster_batch_job_definition" "train" {
  name = "train"
  type = "container"

  container_properties = jsonencode({
    image                = var.image
    resourceRequirements = [{ type = "VCPU", value = "1" }, { type = "MEMORY", value = "512" }]
  })

  lifecycle {
    action_trigger {
      events  = [after_create, after_update]
      actions = [action.muster_batch_submit_job.smoke_test]
    }
  }
}

action "muster_batch_submit_job" "smoke_test" {
  config {
    name                = "smoke-test"
    job_queue           = var.existing_queue
    job_definition      = muster_batch_job_definition.train.arn
    container_overrides = jsonencode({ command = ["true"] })

    timeouts {
      invoke = "30m"
    }
  }
}
