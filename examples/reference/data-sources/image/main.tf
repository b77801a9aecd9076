terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_image" "shared" {
  image_id        = "shared-image"
  max_log_streams = 0
}

output "ami" {
  value = data.muster_image.shared.image.ec2AmiInfo.amiId
}
