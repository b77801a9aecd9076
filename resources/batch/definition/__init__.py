"""The muster_batch_job_definition resource and data source."""
