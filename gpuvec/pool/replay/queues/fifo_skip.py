"""The first job that fits."""

from gpuvec.pool.replay.books import Offer
from gpuvec.pool.replay.twins import Choice, QueueTwin


class Twin(QueueTwin):
    def choose(self) -> Choice | None:
        offer = Offer(self.books)
        return next(((job, offer) for job in self.seen() if offer.fits(job.need)), None)
