"""The backend for machines on Amazon EC2."""
