terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_list_official_images" "amazon_linux" {
  os           = "alinux2023"
  architecture = "x86_64"
}

output "amis" {
  value = data.muster_list_official_images.amazon_linux.official_images[*].amiId
}
