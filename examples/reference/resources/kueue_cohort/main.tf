terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

# Cluster queues with cohort_name = "physics" share 32 CPUs on top of their own.
resource "muster_kueue_cohort" "physics" {
  name        = "physics"
  parent_name = "university"

  resource_groups = [{
    covered_resources = ["cpu"]
    flavors = [{
      name      = "shared" # a resource flavor
      resources = [{ name = "cpu", nominal_quota = "32", borrowing_limit = "16" }]
    }]
  }]
}
