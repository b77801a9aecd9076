terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "parent_image" {
  description = "The AMI that the build starts from."
  type        = string
}

resource "muster_image" "solvers" {
  image_id = "solvers"

  image_configuration = yamlencode({
    Build = { InstanceType = "c5.large", ParentImage = var.parent_image }
  })
}

output "ami" {
  value = muster_image.solvers.ami_id
}
