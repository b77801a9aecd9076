terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_kjob_application_profile" "vision" {
  namespace = "default"
  name      = "vision"

  supported_modes = [
    { name = "Interactive", template = "shared" },                   # a pod template
    { name = "Job", template = "shared", required_flags = ["cmd"] }, # a job template
  ]
}
