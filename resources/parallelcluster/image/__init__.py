"""The image resource and its data sources."""
