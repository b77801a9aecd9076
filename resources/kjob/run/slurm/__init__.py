"""Turns an sbatch script into a Kubernetes Job that runs it as Slurm would."""
