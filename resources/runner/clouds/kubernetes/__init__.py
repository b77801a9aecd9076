"""Machines on Kubernetes."""
