"""The job with the shortest limit, or none."""

from gpuvec.pool.replay.agenda import JobRecord
from gpuvec.pool.replay.books import QueueTwin


class Twin(QueueTwin):
    def rank(self, job: JobRecord) -> int:
        return job.limit
