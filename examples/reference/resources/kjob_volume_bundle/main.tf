terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_kjob_volume_bundle" "scratch" {
  namespace = "default"
  name      = "scratch"

  volumes                 = jsonencode([{ name = "scratch", emptyDir = { sizeLimit = "10Gi" } }])
  container_volume_mounts = [{ name = "scratch", mount_path = "/scratch" }]
  env_vars                = [{ name = "TMPDIR", value = "/scratch" }]
}
