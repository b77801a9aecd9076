terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}

resource "muster_machine" "workstation" {
  name          = "workstation"
  cloud         = "aws"
  region        = "us-east"
  instance_type = "m"
  max_lifetime  = "8h"

  startup_script = <<-SCRIPT
    #!/bin/bash
    apt-get update && apt-get install -y build-essential
  SCRIPT
}

output "address" {
  value = muster_machine.workstation.instance_ip
}
