terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_kjob_ray_cluster_template" "pool" {
  namespace = "default"
  name      = "ray-pool"

  spec = <<-YAML
    headGroupSpec:
      template:
        spec:
          containers: [{name: head, image: "rayproject/ray:2.49.0"}]
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        template:
          spec:
            containers: [{name: worker, image: "rayproject/ray:2.49.0"}]
  YAML
}
