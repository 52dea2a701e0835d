"""Reads real job logs: CSV, Slurm's `sacct -P` output, and the Standard Workload Format."""
