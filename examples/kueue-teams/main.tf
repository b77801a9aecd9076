# Three teams that borrow each other's idle GPUs, and get their own back when they need them. The cluster needs Kueue.
#
#   company          2 spare GPUs
#   ├── research     lends at most 4 of its teams' GPUs to serving
#   │   ├── vision   4 GPUs
#   │   └── speech   4 GPUs
#   └── serving      6 GPUs, of which it lends at most 2

terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

provider "muster" {} # the current context of your kubeconfig

variable "namespaces" {
  description = "The namespace in which each team submits its work. They must exist."
  type        = object({ vision = string, speech = string, serving = string })
  default     = { vision = "default", speech = "default", serving = "default" }
}

locals {
  teams = {
    vision  = { cohort = muster_kueue_cohort.research.name, gpus = 4, lends = null }
    speech  = { cohort = muster_kueue_cohort.research.name, gpus = 4, lends = null }
    serving = { cohort = muster_kueue_cohort.company.name, gpus = 6, lends = 2 }
  }
}

resource "muster_kueue_resource_flavor" "pool" {
  name = "company-pool"
}

resource "muster_kueue_cohort" "company" {
  name = "company"
  resource_groups = [{
    covered_resources = ["cpu", "memory", "nvidia.com/gpu"]
    flavors = [{
      name = muster_kueue_resource_flavor.pool.name
      resources = [
        { name = "cpu", nominal_quota = 16 },
        { name = "memory", nominal_quota = "128Gi" },
        { name = "nvidia.com/gpu", nominal_quota = 2 },
      ]
    }]
  }]
}

resource "muster_kueue_cohort" "research" {
  name        = "research"
  parent_name = muster_kueue_cohort.company.name
  resource_groups = [{
    covered_resources = ["nvidia.com/gpu"]
    flavors = [{
      name      = muster_kueue_resource_flavor.pool.name
      resources = [{ name = "nvidia.com/gpu", nominal_quota = 0, lending_limit = 4 }]
    }]
  }]
}

# Each team also owns the CPUs and memory for its GPUs. A run that has to borrow those may not reclaim its GPUs.
resource "muster_kueue_cluster_queue" "team" {
  for_each           = local.teams
  name               = each.key
  cohort_name        = each.value.cohort
  namespace_selector = { match_labels = { "kubernetes.io/metadata.name" = var.namespaces[each.key] } }
  preemption         = { reclaim_within_cohort = "Any" } # take back what was lent
  resource_groups = [{
    covered_resources = ["cpu", "memory", "nvidia.com/gpu"]
    flavors = [{
      name = muster_kueue_resource_flavor.pool.name
      resources = [
        { name = "cpu", nominal_quota = 8 * each.value.gpus },
        { name = "memory", nominal_quota = "${64 * each.value.gpus}Gi" },
        { name = "nvidia.com/gpu", nominal_quota = each.value.gpus, lending_limit = each.value.lends },
      ]
    }]
  }]
}

resource "muster_kueue_local_queue" "team" {
  for_each      = muster_kueue_cluster_queue.team
  namespace     = var.namespaces[each.key]
  name          = each.key # a run's `localqueue`, or a script's `--partition`
  cluster_queue = each.value.name
}
