list "muster_batch_compute_environment" "environment" {
  provider = muster
}

list "muster_batch_scheduling_policy" "policy" {
  provider = muster
}

list "muster_batch_job_queue" "queue" {
  provider = muster

  config {
    state = "ENABLED"
  }
}

list "muster_batch_job_definition" "definition" {
  provider = muster
  limit    = 1000 # 100 unless it is set

  config {
    name = "analytics-*"
  }
}
