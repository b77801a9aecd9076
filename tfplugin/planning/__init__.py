"""Validates configurations, compares values and computes plans. Nothing here calls a service."""
