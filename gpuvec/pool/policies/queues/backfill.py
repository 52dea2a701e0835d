"""EASY backfilling: a job may pass the first in the queue if it does not delay that one."""

from typing import Any

from gpuvec.pool.policies.base import NEVER, Cluster, Job, Queue, QueueOrder
from gpuvec.runtime.deferred import jnp


class Backfill(QueueOrder):
    name = "backfill"
    padded = by_size = looks_ahead = True

    def key(self, job: Job) -> Any:
        return job.limit_us

    def choose(self, queue: Queue, cluster: Cluster, state: Any) -> Any:
        head = queue.job(first := queue.first())
        shadow = cluster.fit_time(head)
        later = cluster.free_by(shadow)
        spare = jnp.minimum(cluster.free, later - _reserved(head, cluster, later))

        # A job of any length may have the spare GPUs, and one that is due in time any free ones.
        gap = shadow - cluster.now_us
        longest = jnp.where(cluster.fits(queue.sizes), gap, -1)
        other = queue.find(jnp.where(cluster.fits(queue.sizes, spare), NEVER, longest))
        head_fits = cluster.fits(head.gpus)
        late = ~head_fits & (queue.job(other).limit_us > gap)
        return jnp.where(head_fits, first, other), jnp.where(late, spare, cluster.free)


def _reserved(job: Job, cluster: Cluster, free: Any) -> Any:
    """[host] What `first_fit` would book for the job."""
    host = jnp.arange(len(free))
    on_one = jnp.where(host == jnp.where(free >= job.gpus, host, NEVER).min(), job.gpus, 0)
    whole = jnp.where(free == cluster.gpus, free, 0)
    on_several = jnp.where(whole.cumsum() - whole < job.gpus, whole, 0)
    return jnp.where(job.spans, on_several, on_one)
