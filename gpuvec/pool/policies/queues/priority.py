"""Slurm's multifactor priority, under backfill."""

from typing import Annotated, Any

from pydantic import Field

from gpuvec.inputs.schema import Whole, time
from gpuvec.pool.policies.base import FACTOR_BITS, Cluster, Job, Queue, factor
from gpuvec.pool.policies.queues.backfill import Backfill
from gpuvec.runtime.deferred import jnp

Weight = Annotated[Whole, Field(ge=0, le=10**9)]
_LONG = 64  # jobs


class Priority(Backfill):
    name = "priority"
    reorders = shares_fairly = True
    preempts = "on request"

    priority_weight: Weight = 100_000
    fair_share_weight: Weight = 10_000
    age_weight: Weight = 1000
    size_weight: Weight = 0
    max_age: Annotated[int, time("1us", "7300d")] = Field("7d", validate_default=True)
    favor_small: bool = False

    def choose(self, queue: Queue, cluster: Cluster, state: Any) -> Any:
        def by_priority() -> Any:
            return self._by_priority(queue, cluster, state)

        def any_fits() -> Any:
            return (cluster.can_place(queue.needs) & queue.occupied()).any()

        if cluster.free_for is not None:
            return by_priority()
        # A long queue is not worth going through while none of its jobs fits.
        worth_it = cluster.branch(queue.length > _LONG, any_fits, lambda: queue.length > 0)
        none = jnp.full_like(queue.length, -1), cluster.free, cluster.free >= 0
        return cluster.branch(worth_it, by_priority, lambda: none)

    def _by_priority(self, queue: Queue, cluster: Cluster, state: Any) -> Any:
        fair_share = cluster.fair_share()

        def order(job: Job) -> tuple[Any, ...]:
            rank = -self._priority(job, cluster, fair_share[job.user])
            return (rank,) if cluster.free_for is None else (-job.priority, rank)

        return super().choose(queue.ordered(order), cluster, state)

    def _priority(self, job: Job, cluster: Cluster, fair_share: Any) -> Any:
        (low, high), pool = cluster.priorities, cluster.total_gpus
        oldest = -(-self.max_age // 1000)
        size = pool - job.gpus + 1 if self.favor_small else job.gpus
        return (
            self.priority_weight * factor(job.priority - low, high - low)
            + self.fair_share_weight * fair_share
            + self.age_weight * factor(jnp.minimum(cluster.now_us - job.submit_us, oldest), oldest)
            + self.size_weight * factor(size, pool)
        ) >> FACTOR_BITS
