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
        goes = cluster.can_start(head, self.preemption_rank(head, cluster.now_us))

        def no_other() -> tuple[Any, Any, Any]:
            return first, cluster.free, cluster.free >= 0

        def any_other() -> Any:
            fits = cluster.can_place(queue.needs) & queue.occupied()
            return cluster.branch(
                fits.any(), lambda: _passing(head, fits, queue, cluster), no_other
            )

        return cluster.branch(goes | (queue.length == 1), no_other, any_other)


def _passing(head: Job, fits: Any, queue: Queue, cluster: Cluster) -> tuple[Any, Any, Any]:
    """The first job that does not delay the head, of the groups that fit, and what it may have."""
    shadow = cluster.fit_time(head)
    later = cluster.free_by(shadow)
    reserved = jnp.where(shadow < NEVER, _reserved(head, cluster, later), 0)
    spare = jnp.minimum(cluster.free, later - reserved)

    # A job of any length may have the spare GPUs, and one that is due in time any free ones.
    gap = shadow - cluster.now_us
    longest = jnp.where(fits, gap, -1)
    other = queue.find(
        jnp.where(cluster.can_place(queue.needs, spare, reserved == 0), NEVER, longest)
    )
    late = queue.job(other).limit_us > gap
    return other, jnp.where(late, spare, cluster.free), ~late | (reserved == 0)


def _reserved(job: Job, cluster: Cluster, free: Any) -> Any:
    """[host] What `first_fit` would book for the job."""
    host, free = jnp.arange(len(free)), cluster.usable(job, free)
    on_one = jnp.where(host == jnp.where(free >= job.gpus, host, NEVER).min(), job.gpus, 0)
    if not cluster.spans:
        return on_one
    several = cluster.takes_several(job, free)
    return cluster.branch(several, lambda: cluster.spread(job, free)[0], lambda: on_one)
