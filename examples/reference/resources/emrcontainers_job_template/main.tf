terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "execution_role_arn" {
  description = "The IAM role that Spark runs as."
  type        = string
}

resource "muster_emrcontainers_job_template" "daily_totals" {
  name = "daily-totals"

  job_template_data {
    execution_role_arn      = var.execution_role_arn
    release_label           = "emr-7.2.0-latest"
    parameter_configuration = { Day = { type = "STRING" } }

    job_driver {
      spark_submit_job_driver {
        entry_point           = "s3://lake/jobs/totals.py"
        entry_point_arguments = ["--day", "$${Day}"]
      }
    }
  }
}
