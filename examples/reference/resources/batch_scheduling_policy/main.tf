terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_batch_scheduling_policy" "departments" {
  name = "departments"

  fair_share_policy {
    share_decay_seconds = 3600

    share_distribution {
      share_identifier = "physics*"
      weight_factor    = 0.5 # twice the compute of any other share
    }
  }
}
