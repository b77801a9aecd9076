"""The cluster resource and its data sources."""
