terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_kueue_cluster_queue" "simulation" {
  name               = "simulation"
  namespace_selector = {} # every namespace

  resource_groups = [{
    covered_resources = ["cpu", "memory"]
    flavors = [{
      name = "shared" # a resource flavor
      resources = [
        { name = "cpu", nominal_quota = "64" },
        { name = "memory", nominal_quota = "256Gi" },
      ]
    }]
  }]
}
