"""The backend that runs a machine as a Kubernetes Job."""
