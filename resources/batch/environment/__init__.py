"""The muster_batch_compute_environment resource."""
