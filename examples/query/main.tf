# Brings a region's Batch objects under Terraform 1.14 or later:
#
#   terraform query -generate-config-out=found.tf
#   terraform apply

terraform {
  required_version = ">= 1.14"
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}
