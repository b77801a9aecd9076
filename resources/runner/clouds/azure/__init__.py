"""Machines on Azure."""
