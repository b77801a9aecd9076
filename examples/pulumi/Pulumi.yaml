# A kjob profile and one run of it, on the current context of your kubeconfig. In this folder:
#   pulumi package add terraform-provider /path/to/terraform-provider-muster
#   pulumi up
name: muster-example
runtime: yaml

config:
  namespace:
    type: string
    default: default
  dataset:
    type: string
    default: v1

resources:
  # Without a `name`, Pulumi generates one: template-1a2b3c4.
  template:
    type: muster:KjobJobTemplate
    properties:
      namespace: ${namespace}
      spec: |
        backoffLimit: 0
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: python:3.13

  # Researchers type this name, so it is fixed. A replacement must then delete first.
  profile:
    type: muster:KjobApplicationProfile
    properties:
      namespace: ${namespace}
      name: training
      supportedModes:
        - name: Job
          template: ${template.name}
    options:
      deleteBeforeReplace: true

  train:
    type: muster:KjobRun
    properties:
      namespace: ${namespace}
      profile: ${profile.name}
      mode: Job
      cmds: [python, -c, print("trained")]
      triggers:
        dataset: ${dataset} # a new value is a new run
      timeouts:
        create: 2h

outputs:
  job: ${train.name}
  status: ${train.status}
