"""First come, first served: no job passes one that does not fit."""

from gpuvec.pool.policies.base import QueueOrder


class Fifo(QueueOrder):
    name = "fifo"
    padded = True
