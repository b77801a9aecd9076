"""The backend for virtual machines on Azure."""
