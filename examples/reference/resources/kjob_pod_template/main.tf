terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_kjob_pod_template" "terminal" {
  namespace = "default"
  name      = "terminal"

  spec = <<-YAML
    containers:
      - name: main
        image: python:3.13
        command: [bash]
  YAML
}
