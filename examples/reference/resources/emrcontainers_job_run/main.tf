terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "virtual_cluster_id" {
  description = "The id of an EMR virtual cluster."
  type        = string
}

variable "execution_role_arn" {
  description = "The IAM role that Spark runs as."
  type        = string
}

resource "muster_emrcontainers_job_run" "backfill" {
  name               = "backfill"
  virtual_cluster_id = var.virtual_cluster_id
  execution_role_arn = var.execution_role_arn
  release_label      = "emr-7.2.0-latest"

  job_driver {
    spark_submit_job_driver {
      entry_point           = "s3://lake/jobs/backfill.py"
      entry_point_arguments = ["--year", "2025"]
    }
  }
}

output "state" {
  value = muster_emrcontainers_job_run.backfill.state
}
