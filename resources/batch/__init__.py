"""The AWS Batch types. Each table names its handlers as strings, so that importing this package imports none."""

RESOURCES: dict[str, str] = {
    "batch_compute_environment": "resources.batch.environment.handler:EnvironmentResource",
    "batch_job": "resources.batch.job:JobResource",
    "batch_job_definition": "resources.batch.definition.handler:DefinitionResource",
    "batch_job_queue": "resources.batch.queue:QueueResource",
    "batch_scheduling_policy": "resources.batch.policy:PolicyResource",
}
DATA_SOURCES: dict[str, str] = {
    "batch_compute_environment": "resources.batch.data_sources:EnvironmentDataSource",
    "batch_job_definition": "resources.batch.definition.data_source:DefinitionDataSource",
    "batch_job_queue": "resources.batch.data_sources:QueueDataSource",
    "batch_scheduling_policy": "resources.batch.data_sources:PolicyDataSource",
}
ACTIONS: dict[str, str] = {"batch_submit_job": "resources.batch.submit_action:SubmitJobAction"}
