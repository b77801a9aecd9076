terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "repo" {
  description = "The repository's address, such as https://github.com/OWNER/NAME."
  type        = string
}

resource "muster_cml_runner" "builder" {
  name   = "builder"
  driver = "github"
  repo   = var.repo # the token comes from CML_TOKEN
  labels = "cml,build"

  cloud         = "aws"
  region        = "us-east"
  instance_type = "m"
  idle_timeout  = 600
  max_lifetime  = "6h"
}
