"""The job with the least time left, of those that fit or can preempt."""

from gpuvec.pool.replay.books import Offer
from gpuvec.pool.replay.jobs import JobRecord
from gpuvec.pool.replay.twins import Choice, Ordinal, QueueTwin


class Twin(QueueTwin):
    def rank(self, job: JobRecord) -> Ordinal:
        return job.left(self.books.now)

    def key(self, job: JobRecord) -> Ordinal:
        return self.ranks[job]

    def choose(self) -> Choice | None:
        job = self.first_to_start(self.seen())
        return (job, Offer(self.books)) if job else None
