"""The first job that fits and does not delay the head of the queue."""

from gpuvec.pool.policies.base import NEVER, Need
from gpuvec.pool.replay.books import Offer
from gpuvec.pool.replay.twins import Choice, QueueTwin


class Twin(QueueTwin):
    def choose(self) -> Choice | None:
        books, jobs, free = self.books, self.seen(), Offer(self.books)
        if (head := next(jobs, None)) is None:
            return None
        if free.fits(head.need) or (books.scenario.preemption and self.victim(head)):
            return head, free
        if books.room.is_full() and not books.shared:
            return None
        shadow, spare = NEVER, None
        for job in jobs:
            if free.fits(job.need):
                if spare is None:
                    shadow, spare = self._reserve(head.need)
                offer = free if books.now + job.limit <= shadow else spare
                if offer.fits(job.need):
                    return job, offer
        return None

    def _reserve(self, need: Need) -> tuple[int, Offer]:
        """The shadow time of a job that does not fit now, and what it leaves spare."""
        books = self.books
        for time, later in books.outlook():
            if later.fits(need):
                with_room = later.single_hosts(need)
                reserved = {min(with_room): need.gpus} if with_room else later.spread(need, 0)
                # An open host never has less later than now, so only the reserved can lose any.
                spare = books.room.copy()
                for host in reserved.keys() & spare.free.keys():
                    spare.open(host, min(spare.close(host), later.free[host] - reserved[host]))
                return time, Offer(books, spare, barred=reserved)
        return NEVER, Offer(books)
