# A configuration that was written for the two Go providers. After `install --drop-in`, muster applies it unchanged.

terraform {
  required_providers {
    aws-parallelcluster = { source = "aws-tf/aws-parallelcluster", version = "1.1.0" }
    iterative           = { source = "iterative/iterative", version = "0.11.20" }
  }
}

variable "parent_image" {
  description = "The AMI that the custom image starts from."
  type        = string
}

resource "aws-parallelcluster_image" "base" {
  image_id = "base"
  image_configuration = yamlencode({
    Build = { InstanceType = "c5.large", ParentImage = var.parent_image }
  })
}

resource "iterative_machine" "desk" {
  cloud         = "aws"
  region        = "us-east"
  instance_type = "m"
}
