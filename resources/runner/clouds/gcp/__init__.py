"""Machines on Compute Engine."""
