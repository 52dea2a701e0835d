"""The first job that fits, whatever it passes."""

from typing import Any

from gpuvec.pool.policies.base import Cluster, Job, Queue, QueueOrder


class FifoSkip(QueueOrder):
    name = "fifo_skip"
    padded = True
    groups = 2  # those of `Cluster.room`

    def key(self, job: Job) -> Any:
        return job.gpus

    def group(self, job: Job) -> Any:
        return job.spans

    def choose(self, queue: Queue, cluster: Cluster, state: Any) -> Any:
        return queue.find(cluster.room())
