"""Reads real job logs: CSV, Slurm's `sacct -P` output, and the Standard Workload Format."""

from gpuvec.pool.formats.logs.read import read_log

__all__ = ["read_log"]
