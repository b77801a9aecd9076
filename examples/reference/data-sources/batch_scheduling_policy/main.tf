terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "scheduling_policy_arn" {
  description = "The ARN of a Batch scheduling policy."
  type        = string
}

data "muster_batch_scheduling_policy" "shared" {
  arn = var.scheduling_policy_arn
}

output "shares" {
  value = data.muster_batch_scheduling_policy.shared.fair_share_policy
}
