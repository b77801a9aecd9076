"""The backend for machines on Google Compute Engine."""
