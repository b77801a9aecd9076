terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_batch_job_definition" "thumbnails" {
  name       = "thumbnails"
  type       = "container"
  parameters = { size = "256" }

  container_properties = jsonencode({
    image                = "busybox:1.37"
    command              = ["echo", "Ref::size"]
    resourceRequirements = [{ type = "VCPU", value = "1" }, { type = "MEMORY", value = "2048" }]
  })

  retry_strategy {
    attempts = 3
  }
}
