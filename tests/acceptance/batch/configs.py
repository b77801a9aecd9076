"""Pieces of configuration, and objects made behind the provider's back."""

from tests.harness.hcl import block, resource
from tests.sandbox.restjson import Refusal

ENVIRONMENT, QUEUE = "muster_batch_compute_environment.it", "muster_batch_job_queue.it"
DEFINITION, POLICY, JOB = "muster_batch_job_definition.it", "muster_batch_scheduling_policy.it", "muster_batch_job.it"
NETWORK = {"subnets": ["subnet-1"], "security_group_ids": ["sg-1"]}
DENIED = [Refusal("AccessDeniedException", "not authorized to perform it", 403)] * 100
OWN_ROLE = 'service_role = "arn:aws:iam::123456789012:role/batch"'


def environment(*lines, inner=(), name='"pool"', **resources):
    usual = {
        "type": '"EC2"',
        "allocation_strategy": '"BEST_FIT_PROGRESSIVE"',
        "instance_type": '["m5"]',
        "instance_role": '"ecsInstanceRole"',
        "max_vcpus": 16,
        "subnets": '["subnet-1"]',
        "security_group_ids": '["sg-1"]',
    }
    compute = block("compute_resources", *inner, **usual | resources)
    return resource(ENVIRONMENT, *lines, compute, name=name, type='"MANAGED"')


def pool(outer=(), **compute):
    """An environment as plain values."""
    usual = {"type": "EC2", "allocation_strategy": "BEST_FIT_PROGRESSIVE", "instance_type": ["m5"], "max_vcpus": 16}
    resources = usual | NETWORK | {"instance_role": "ecsInstanceRole"} | compute
    return {"name": "pool", "type": "MANAGED", "compute_resources": [resources], **dict(outer)}


def queue(*lines, on='"pool"', **arguments):
    slot = block("compute_environment_order", order=1, compute_environment=on) if on else ""
    return resource(QUEUE, *lines, slot, **{"name": '"main"', "priority": 1} | arguments)


def definition(*lines, container='{ image = "etl:1" }', **arguments):
    usual = {"name": '"etl"', "type": '"container"', "container_properties": container and f"jsonencode({container})"}
    return resource(DEFINITION, *lines, **usual | arguments)


def policy(*lines, **arguments):
    return resource(POLICY, *lines, **{"name": '"teams"'} | arguments)


def job(*lines, command=None, **arguments):
    usual = {"name": '"load"', "job_queue": '"main"', "job_definition": '"etl"'}
    overrides = command and f"jsonencode({{ command = {command} }})"
    return resource(JOB, *lines, container_overrides=overrides, **usual | arguments)


def later(name, value):
    """`terraform_data.NAME.output` is this value, and unknown in the plan that sets it."""
    return resource(f"terraform_data.{name}", input=value)


def make_environment(batch, name="pool"):
    batch.client().create_compute_environment(computeEnvironmentName=name, type="UNMANAGED")
    at_rest(batch, f"compute-environment/{name}")


def make_queue(batch, name="main"):
    order = [{"order": 1, "computeEnvironment": "pool"}]
    batch.client().create_job_queue(jobQueueName=name, priority=1, computeEnvironmentOrder=order)
    at_rest(batch, f"job-queue/{name}")


def make_definition(batch, name="etl", image="theirs:1"):
    request = {"jobDefinitionName": name, "type": "container", "containerProperties": {"image": image}}
    return batch.client().register_job_definition(**request)["jobDefinitionArn"]


def at_rest(batch, resource):
    batch.get(resource)["status"] = "VALID"


def writes(batch, since=0):
    return [call.operation for call in batch.calls[since:] if not call.operation.startswith(("describe", "list"))]
