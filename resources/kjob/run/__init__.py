"""The muster_kjob_run resource: builds Kubernetes objects from kjobctl's flags, and waits for the run to finish."""
