terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "subnet_id" {
  description = "The subnet of the head node and the compute nodes."
  type        = string
}

resource "muster_cluster" "genomics" {
  cluster_name          = "genomics"
  stop_fleet_for_update = true

  cluster_configuration = yamlencode({
    Image = { Os = "alinux2023" }
    HeadNode = {
      InstanceType = "t3.medium"
      Networking   = { SubnetId = var.subnet_id }
    }
    Scheduling = {
      Scheduler = "slurm"
      SlurmQueues = [{
        Name             = "cpu"
        Networking       = { SubnetIds = [var.subnet_id] }
        ComputeResources = [{ Name = "c5", InstanceType = "c5.large", MaxCount = 10 }]
      }]
    }
  })
}

output "head_node" {
  value = muster_cluster.genomics.head_node_private_ip
}
