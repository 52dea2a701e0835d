"""The job with the shortest limit, or none."""

from gpuvec.pool.replay.books import QueueTwin, Request


class Twin(QueueTwin):
    def rank(self, job: Request) -> int:
        return job.limit
