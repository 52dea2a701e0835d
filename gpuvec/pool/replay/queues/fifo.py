"""The first job, or none."""

from gpuvec.pool.replay.books import QueueTwin


class Twin(QueueTwin):
    pass
