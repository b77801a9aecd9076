terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

data "muster_kueue_cluster_queue" "shared" {
  name = "shared"
}

output "quotas" {
  value = { for each in data.muster_kueue_cluster_queue.shared.quotas : "${each.flavor}/${each.resource}" => each.nominal_quota }
}
