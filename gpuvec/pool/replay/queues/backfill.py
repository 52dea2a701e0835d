"""The first job that fits and does not delay the head of the queue."""

from functools import cache

from gpuvec.pool.replay.agenda import JobRecord
from gpuvec.pool.replay.books import Choice, Free, QueueTwin


class Twin(QueueTwin):
    def choose(self) -> Choice | None:
        books, head = self.books, self.waiting[0]
        if books.fits(head.gpus):
            return head, books.free
        if not any(books.free.values()):
            return None
        shadow, spare = self._reserve(head) or (float("inf"), books.free)
        fits = cache(lambda gpus, late: books.fits(gpus, spare if late else books.free))
        for job in self.waiting:
            if fits(job.gpus, late := books.now + job.limit > shadow):
                return job, spare if late else books.free
        return None

    def _reserve(self, head: JobRecord) -> tuple[int, Free] | None:
        """The shadow time of a job that does not fit now, and the GPUs that it leaves spare."""
        books = self.books
        for due, later in books.outlook():
            if books.fits(head.gpus, later):
                lowest = min(books.with_room(head.gpus, later), default=0)
                for host, gpus in books.bookings(head.gpus, later, lowest).items():
                    later[host] -= gpus
                return due, {host: min(free, later[host]) for host, free in books.free.items()}
        return None
