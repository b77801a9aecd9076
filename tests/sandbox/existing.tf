# What the sandbox's shell finds already there, so that each example applies by itself.
# `shared` is for lookups and runs. The examples that import take `legacy` and `handmade`, and may destroy them.

terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

variable "subnet_id" {}
variable "parent_image" {}
variable "eks_cluster" {}
variable "real_nodes" { type = bool }

resource "muster_cluster" "shared" {
  cluster_name        = "shared"
  plan_check          = "off"
  suppress_validators = ["ALL"]
  cluster_configuration = yamlencode({
    Image    = { Os = "alinux2023" }
    HeadNode = { InstanceType = "t3.medium", Networking = { SubnetId = var.subnet_id } }
    Scheduling = {
      Scheduler = "slurm"
      SlurmQueues = [{
        Name             = "cpu"
        Networking       = { SubnetIds = [var.subnet_id] }
        ComputeResources = [{ Name = "c5", InstanceType = "c5.large" }]
      }]
    }
  })
}

resource "muster_image" "shared" {
  image_id            = "shared-image" # an image and a cluster cannot have one name
  image_configuration = yamlencode({ Build = { InstanceType = "c5.large", ParentImage = var.parent_image } })
}

resource "muster_batch_compute_environment" "each" {
  for_each = toset(["shared", "legacy"])
  name     = each.key
  type     = "MANAGED"

  compute_resources {
    type               = "EC2"
    instance_type      = ["m6i"]
    instance_role      = "ecsInstanceRole"
    max_vcpus          = 64
    subnets            = [var.subnet_id]
    security_group_ids = ["sg-sandbox"]
  }
}

resource "muster_batch_scheduling_policy" "each" {
  for_each = toset(["shared", "legacy"])
  name     = each.key
}

resource "muster_batch_job_queue" "each" {
  for_each = {
    shared            = { environment = "shared", policy = null }
    shared-fair-share = { environment = "shared", policy = muster_batch_scheduling_policy.each["shared"].arn }
    legacy            = { environment = "legacy", policy = muster_batch_scheduling_policy.each["legacy"].arn }
  }
  name                  = each.key
  priority              = 1
  scheduling_policy_arn = each.value.policy

  compute_environment_order {
    order               = 1
    compute_environment = muster_batch_compute_environment.each[each.value.environment].arn
  }
}

resource "muster_batch_job_definition" "each" {
  for_each            = { shared = null, shared-fair-share = 0, legacy = 0 }
  name                = each.key
  type                = "container"
  scheduling_priority = each.value
  container_properties = jsonencode({
    image                = "busybox:1.37"
    resourceRequirements = [{ type = "VCPU", value = "1" }, { type = "MEMORY", value = "512" }]
  })
}

resource "muster_emrcontainers_virtual_cluster" "shared" {
  name = "shared"
  container_provider {
    id   = var.eks_cluster
    type = "EKS"
    info {
      eks_info {
        namespace = "shared"
      }
    }
  }
}

locals {
  # With real nodes, the Pods work in the claim `shared`.
  main    = { name = "main", image = "python:3.13" }
  mounted = { workingDir = "/shared", volumeMounts = [{ name = "shared", mountPath = "/shared" }] }
  volumes = [{ name = "shared", persistentVolumeClaim = { claimName = "shared" } }]
  pod = [
    { containers = [local.main] },
    { containers = [merge(local.main, local.mounted)], volumes = local.volumes },
  ][var.real_nodes ? 1 : 0]

  ray_pod = merge(local.pod, { containers = [merge(local.pod.containers[0], { image = "rayproject/ray:2.49.0" })] })
  ray = {
    headGroupSpec    = { template = { spec = local.ray_pod } }
    workerGroupSpecs = [{ groupName = "workers", replicas = 2, template = { spec = local.ray_pod } }]
  }
}

resource "muster_kjob_job_template" "shared" {
  name = "shared"
  spec = jsonencode({ template = { spec = merge(local.pod, { restartPolicy = "Never" }) } })
}

resource "muster_kjob_pod_template" "shared" {
  name = "shared"
  spec = jsonencode(local.pod)
}

resource "muster_kjob_ray_cluster_template" "shared" {
  name = "shared"
  spec = jsonencode(local.ray)
}

resource "muster_kjob_ray_job_template" "shared" {
  name = "shared"
  spec = jsonencode({ shutdownAfterJobFinishes = true, rayClusterSpec = local.ray })
}

resource "muster_kjob_application_profile" "shared" {
  name = "shared"
  supported_modes = [
    { name = "Interactive", template = muster_kjob_pod_template.shared.name },
    { name = "Job", template = muster_kjob_job_template.shared.name },
    { name = "Slurm", template = muster_kjob_job_template.shared.name },
    { name = "RayJob", template = muster_kjob_ray_job_template.shared.name },
    { name = "RayCluster", template = muster_kjob_ray_cluster_template.shared.name },
  ]
}

resource "muster_kueue_resource_flavor" "shared" {
  name = "shared"
}

resource "muster_kueue_cluster_queue" "shared" {
  name               = "shared"
  namespace_selector = {}
  resource_groups = [{
    covered_resources = ["cpu", "memory"]
    flavors = [{
      name      = muster_kueue_resource_flavor.shared.name
      resources = [{ name = "cpu", nominal_quota = 64 }, { name = "memory", nominal_quota = "256Gi" }]
    }]
  }]
}

resource "muster_kueue_local_queue" "each" {
  for_each      = toset(["shared", "handmade"])
  name          = each.key
  cluster_queue = muster_kueue_cluster_queue.shared.name
}

# Each output becomes a TF_VAR_ variable of the shell.

output "virtual_cluster_id" {
  value = muster_emrcontainers_virtual_cluster.shared.id
}

output "scheduling_policy_arn" {
  value = muster_batch_scheduling_policy.each["shared"].arn
}
