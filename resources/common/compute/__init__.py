"""Launches, finds, lists and deletes machines on AWS, Azure, GCP and Kubernetes, for any family that needs them.

`clouds` has the backends, and `boot` builds user data. Nothing here depends on a resource's model.
"""
