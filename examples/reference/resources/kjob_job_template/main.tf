terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_kjob_job_template" "python" {
  namespace = "default"
  name      = "python"

  spec = <<-YAML
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: main
            image: python:3.13
            resources:
              requests: {cpu: 1, memory: 2Gi}
  YAML
}
