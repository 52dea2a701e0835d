"""The first job that fits."""

from functools import cache

from gpuvec.pool.replay.books import Choice, QueueTwin


class Twin(QueueTwin):
    def choose(self) -> Choice | None:
        fits = cache(self.books.fits)  # a long queue has few sizes of job
        return next(((job, self.books.free) for job in self.waiting if fits(job.gpus)), None)
