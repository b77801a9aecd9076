"""Validating, comparing and planning. Pure."""
