terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_kueue_workload_priority_class" "deadline" {
  name        = "deadline"
  value       = 1000
  description = "For results that are due this week."
}
