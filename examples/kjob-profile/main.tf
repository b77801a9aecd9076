# What an administrator offers researchers: one profile with all five modes, and a shared data volume.

terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

provider "muster" {} # the current context of your kubeconfig

variable "namespace" {
  type    = string
  default = "default"
}

locals {
  ray_image = "rayproject/ray:2.49.0"
  ray_cluster = {
    headGroupSpec = {
      template = { spec = { containers = [{ name = "head", image = local.ray_image }] } }
    }
    workerGroupSpecs = [{
      groupName = "workers"
      replicas  = 2
      template  = { spec = { containers = [{ name = "worker", image = local.ray_image }] } }
    }]
  }
}

resource "muster_kjob_job_template" "batch" {
  namespace = var.namespace
  name      = "batch"
  spec      = <<-YAML
    backoffLimit: 0
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: main
            image: python:3.13
            resources:
              requests: {cpu: 0.5, memory: 1024Mi}
  YAML
}

resource "muster_kjob_pod_template" "shell" {
  namespace = var.namespace
  name      = "shell"
  spec = jsonencode({
    containers = [{ name = "main", image = "python:3.13", command = ["bash"], resources = { requests = { cpu = 0.5 } } }]
  })
}

resource "muster_kjob_ray_cluster_template" "ray" {
  namespace = var.namespace
  name      = "ray"
  spec      = jsonencode(local.ray_cluster)
}

resource "muster_kjob_ray_job_template" "ray" {
  namespace = var.namespace
  name      = "ray"
  spec      = jsonencode({ shutdownAfterJobFinishes = true, rayClusterSpec = local.ray_cluster })
}

resource "muster_kjob_volume_bundle" "data" {
  namespace               = var.namespace
  name                    = "data"
  volumes                 = jsonencode([{ name = "data", persistentVolumeClaim = { claimName = "datasets" } }])
  container_volume_mounts = [{ name = "data", mount_path = "/data", read_only = true }]
  env_vars = [
    { name = "DATA_DIR", value = "/data" },
    { name = "HF_TOKEN", value_from = { secret_key_ref = { name = "hub", key = "token", optional = true } } },
  ]
}

resource "muster_kjob_application_profile" "research" {
  namespace = var.namespace
  name      = "research"
  labels    = { team = "ml" }
  supported_modes = [
    { name = "Interactive", template = muster_kjob_pod_template.shell.name },
    { name = "Job", template = muster_kjob_job_template.batch.name, required_flags = ["cmd"] },
    { name = "Slurm", template = muster_kjob_job_template.batch.name, required_flags = ["time"] },
    { name = "RayJob", template = muster_kjob_ray_job_template.ray.name, required_flags = ["cmd"] },
    { name = "RayCluster", template = muster_kjob_ray_cluster_template.ray.name },
  ]
  volume_bundles = [muster_kjob_volume_bundle.data.name]
}
