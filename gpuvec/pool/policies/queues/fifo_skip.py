"""The first job that fits, whatever it passes."""

from typing import Any

from gpuvec.pool.policies.base import NEVER, Cluster, Queue, QueueOrder
from gpuvec.runtime.deferred import jnp


class FifoSkip(QueueOrder):
    name = "fifo_skip"
    padded = by_size = True

    def choose(self, queue: Queue, cluster: Cluster, state: Any) -> Any:
        return queue.find(jnp.where(cluster.can_place(queue.needs), NEVER, -NEVER))
