"""Reads real job logs: CSV, Slurm's `sacct -P` output, and the Standard Workload Format."""

from gpuvec.pool.formats.logs.read import read_log
from gpuvec.pool.model.job_log import MAX_JOBS, MAX_TIME, JobLog, LogFile

__all__ = ["MAX_JOBS", "MAX_TIME", "JobLog", "LogFile", "read_log"]
