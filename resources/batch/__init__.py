"""AWS Batch. The tables name each handler, so that importing this package loads none."""

RESOURCES: dict[str, str] = {
    "batch_compute_environment": "resources.batch.environment.handler:EnvironmentResource",
    "batch_job": "resources.batch.job:JobResource",
    "batch_job_definition": "resources.batch.definition.handler:DefinitionResource",
    "batch_job_queue": "resources.batch.queue:QueueResource",
    "batch_scheduling_policy": "resources.batch.policy:PolicyResource",
}
DATA_SOURCES: dict[str, str] = {
    "batch_compute_environment": "resources.batch.lookups:EnvironmentLookup",
    "batch_job_definition": "resources.batch.definition.lookup:DefinitionLookup",
    "batch_job_queue": "resources.batch.lookups:QueueLookup",
    "batch_scheduling_policy": "resources.batch.lookups:PolicyLookup",
}
ACTIONS: dict[str, str] = {"batch_submit_job": "resources.batch.submit:SubmitJob"}
