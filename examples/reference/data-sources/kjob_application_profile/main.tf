terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_kjob_application_profile" "shared" {
  namespace = "default"
  name      = "shared"
}

output "modes" {
  value = data.muster_kjob_application_profile.shared.supported_modes[*].name
}
