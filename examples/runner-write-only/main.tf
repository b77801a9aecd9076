# A runner whose token and SSH key are in no plan and no state. Set TF_VAR_token and TF_VAR_ssh_key.
# A destroy is not given them: set CML_TOKEN for it, so that it can unregister the runner.

terraform {
  required_version = ">= 1.11"
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "repo" {
  description = "Such as https://github.com/OWNER/NAME"
  type        = string
}

variable "token" {
  description = "A token that may manage the repository's runners"
  type        = string
  ephemeral   = true
  sensitive   = true
  default     = null
}

variable "ssh_key" {
  description = "The text of a private key without a passphrase. Giving one opens port 22"
  type        = string
  ephemeral   = true
  sensitive   = true
  default     = null
}

resource "muster_cml_runner" "trainer" {
  name         = "trainer"
  driver       = "github"
  repo         = var.repo
  cloud        = "aws"
  region       = "us-east"
  max_lifetime = "6h"

  # A new value alone plans nothing. Raise its version to replace the runner with one that uses it.
  token_wo         = var.token
  token_wo_version = 1

  ssh_private_wo         = var.ssh_key
  ssh_private_wo_version = 1
}

output "id" {
  value = muster_cml_runner.trainer.id
}

output "ssh_public" {
  value = muster_cml_runner.trainer.ssh_public
}
