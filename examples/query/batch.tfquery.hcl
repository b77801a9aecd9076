variable "existing_names" {
  description = "Which names to find, such as analytics-*."
  type        = string
  default     = "*"
}

list "muster_batch_compute_environment" "environment" {
  provider = muster

  config {
    name = var.existing_names
  }
}

list "muster_batch_scheduling_policy" "policy" {
  provider = muster

  config {
    name = var.existing_names
  }
}

list "muster_batch_job_queue" "queue" {
  provider = muster

  config {
    name  = var.existing_names
    state = "ENABLED"
  }
}

list "muster_batch_job_definition" "definition" {
  provider = muster
  limit    = 1000 # 100 unless it is set

  config {
    name = var.existing_names
  }
}
