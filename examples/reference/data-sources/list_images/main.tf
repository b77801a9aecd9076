terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_list_images" "available" {
  image_status = "AVAILABLE"
}

output "names" {
  value = data.muster_list_images.available.images[*].imageId
}
