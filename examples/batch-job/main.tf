# Runs a job and then an array job, on a queue and a definition that exist. The defaults are those of ../batch-queue.

terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "existing_fair_share_queue" {
  type    = string
  default = "analytics"
}

variable "existing_definition" {
  type    = string
  default = "analytics-report"
}

variable "day" {
  type    = string
  default = "2030-01-01"
}

data "muster_batch_job_queue" "main" {
  name = var.existing_fair_share_queue
}

data "muster_batch_job_definition" "report" {
  name = var.existing_definition
}

resource "muster_batch_job" "prepare" {
  name             = "prepare"
  job_queue        = data.muster_batch_job_queue.main.arn
  job_definition   = data.muster_batch_job_definition.report.arn_prefix # a new revision submits nothing
  share_identifier = "reporting"
  parameters       = { day = var.day }
  wait             = false # Batch makes the next job wait for it
}

resource "muster_batch_job" "shards" {
  name             = "shards"
  job_queue        = data.muster_batch_job_queue.main.arn
  job_definition   = data.muster_batch_job_definition.report.arn_prefix
  share_identifier = "reporting"
  array_size       = 8

  container_overrides = jsonencode({
    command     = ["sh", "-c", "echo shard $AWS_BATCH_JOB_ARRAY_INDEX of $DAY"]
    environment = [{ name = "DAY", value = var.day }]
  })

  dependency {
    job_id = muster_batch_job.prepare.id
  }

  timeouts {
    create = "2h"
  }
}

output "status" {
  value = muster_batch_job.shards.status
}
