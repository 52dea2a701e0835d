"""The job with the shortest limit, or none."""

from gpuvec.pool.replay.jobs import JobRecord
from gpuvec.pool.replay.twins import QueueTwin


class Twin(QueueTwin):
    def key(self, job: JobRecord) -> int:
        return job.limit
