# A GPU runner on Google Cloud that deletes itself after one job. The token comes from CML_TOKEN.

terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "repo" {
  description = "The repository's address, such as https://github.com/OWNER/NAME."
  type        = string
}

resource "muster_cml_runner" "trainer" {
  name   = "trainer"
  repo   = var.repo
  driver = "github"
  labels = "cml,gpu"
  single = true

  cloud         = "gcp"
  region        = "us-central1"
  instance_type = "m+l4"
  max_lifetime  = "6h"
}

output "address" {
  value = muster_cml_runner.trainer.instance_ip
}
