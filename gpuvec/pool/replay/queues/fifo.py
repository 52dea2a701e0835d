"""The first job, or none."""

from gpuvec.pool.replay.twins import QueueTwin


class Twin(QueueTwin):
    pass
