"""Shortest job first, by the time that each requests."""

from typing import Any

from gpuvec.pool.policies.base import Job, QueueOrder


class Sjf(QueueOrder):
    name = "sjf"
    padded = True

    def key(self, job: Job) -> Any:
        return job.limit_us
