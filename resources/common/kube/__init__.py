"""What the families that manage Kubernetes objects share."""
