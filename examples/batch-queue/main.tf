# Spot instances behind a fair-share queue, and a job definition to run on them.

terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

provider "muster" {
  default_tags {
    tags = { project = "analytics" }
  }
}

variable "subnets" {
  type = list(string)
}

variable "security_groups" {
  type = list(string)
}

variable "instance_profile" {
  type    = string
  default = "ecsInstanceRole"
}

variable "image" {
  type    = string
  default = "public.ecr.aws/docker/library/busybox:1.37"
}

# With no service_role and a strategy other than BEST_FIT, most changes happen in place.
# The generated name and create_before_destroy allow a replacement while the queue uses the environment.
resource "muster_batch_compute_environment" "spot" {
  name_prefix = "analytics-"
  type        = "MANAGED"

  compute_resources {
    type                = "SPOT"
    allocation_strategy = "SPOT_PRICE_CAPACITY_OPTIMIZED"
    instance_type       = ["c6i", "m6i"]
    instance_role       = var.instance_profile
    max_vcpus           = 256
    subnets             = var.subnets
    security_group_ids  = var.security_groups
  }

  update_policy {
    job_execution_timeout_minutes = 45
  }

  lifecycle {
    create_before_destroy = true
  }
}

resource "muster_batch_scheduling_policy" "teams" {
  name = "analytics-teams"

  fair_share_policy {
    share_decay_seconds = 3600
    share_distribution {
      share_identifier = "research*"
      weight_factor    = 0.3
    }
    share_distribution {
      share_identifier = "reporting"
    }
  }
}

resource "muster_batch_job_queue" "main" {
  name                  = "analytics"
  priority              = 10
  scheduling_policy_arn = muster_batch_scheduling_policy.teams.arn

  compute_environment_order {
    order               = 1
    compute_environment = muster_batch_compute_environment.spot.arn
  }
}

resource "muster_batch_job_definition" "report" {
  name                = "analytics-report"
  type                = "container"
  scheduling_priority = 0
  parameters          = { day = "today" }

  container_properties = jsonencode({
    image                = var.image
    command              = ["echo", "Ref::day"]
    resourceRequirements = [{ type = "VCPU", value = "1" }, { type = "MEMORY", value = "2048" }]
  })

  retry_strategy {
    attempts = 3
    evaluate_on_exit { # a Spot instance was reclaimed
      action           = "RETRY"
      on_status_reason = "Host EC2*"
    }
    evaluate_on_exit {
      action    = "EXIT"
      on_reason = "*"
    }
  }
}

output "queue" {
  value = muster_batch_job_queue.main.name
}

output "definition" {
  value = muster_batch_job_definition.report.arn
}
