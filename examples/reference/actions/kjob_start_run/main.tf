terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

action "muster_kjob_start_run" "warm_cache" {
  config {
    namespace = "default"
    profile   = "shared"
    mode      = "Job"
    cmd       = ["echo", "warming the cache"]
  }
}
