"""An sbatch script as a Job, with the meaning that it has to Slurm."""
