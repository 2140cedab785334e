"""Running a matrix as Slurm jobs."""
