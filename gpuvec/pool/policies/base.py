"""What a queue order and a placement are given, and what they must give back.

Their methods are pure JAX functions for one seed. A state is any tree of arrays. Numbers are int64
scalars, unless a comment says otherwise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from gpuvec.inputs.policy import Policy
from gpuvec.runtime.deferred import jnp
from gpuvec.runtime.draws import draw

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike

NEVER = 2**58  # later than any time. A key lies strictly between -NEVER and NEVER
FACTOR_BITS = 28  # the binary places of a factor of priority
_POLICY = 107  # the purpose of policies' draws


def factor(part: Any, whole: Any) -> Any:
    """part / whole, which is from 0 to 1, with FACTOR_BITS places. For integers or int64 arrays."""
    return part * (2**62 // whole) + 2 ** (61 - FACTOR_BITS) >> 62 - FACTOR_BITS


class Job(NamedTuple):
    """A job as the scheduler knows it, which is without its duration."""

    number: Array  # in the order of submission
    client: Array
    gpus: Array
    spans: Array  # bool: whether it is larger than the largest host
    limit_us: Array  # the time that it requests
    submit_us: Array
    restarts: Array
    seed: Array

    def draw(self, index: ArrayLike = 0) -> Array:
        """A uniform integer below 2**32, which depends only on the seed, the job and the index."""
        numbers = self.seed, _POLICY, self.number, index
        return jnp.asarray(draw(*(jnp.asarray(x).astype(jnp.uint32) for x in numbers)), jnp.int64)


@dataclass(frozen=True)
class Cluster:
    """The hosts as the scheduler believes them to be."""

    gpus: Array  # [host]
    free: Array  # [host] GPUs; 0 on a host that is not known
    largest_host: Array
    now_us: Array
    # These two need `looks_ahead`, and suppose that each lease is released when it is due.
    free_by: Callable[[ArrayLike], Array]  # from a time to the GPUs [host] that are free by then
    fit_time: Callable[[Job], Array]  # the earliest at which it fits: 0 if it does now, or NEVER

    def room(self, free: Array | None = None) -> Array:
        """[2] The largest job that would fit on one host, and the largest on several."""
        free = self.free if free is None else free
        return jnp.stack([free.max(), jnp.where(free == self.gpus, free, 0).sum()])

    def fits(self, gpus: Array, free: Array | None = None) -> Array:
        """Whether a job of each of these sizes could be placed."""
        on_one, on_several = self.room(free)
        return gpus <= jnp.where(gpus > self.largest_host, on_several, on_one)

    def best(self, job: Job, score: ArrayLike = 0, start: ArrayLike = 0) -> Array:
        """Of the hosts with room, that of least score[host]; of equals, the first from `start`."""
        host, has_room = jnp.arange(len(self.free)), self.free >= job.gpus
        if jnp.ndim(score):
            worst = jnp.inf if jnp.issubdtype(jnp.result_type(score), jnp.floating) else NEVER
            score = jnp.where(has_room, jnp.asarray(score).astype(type(worst)), worst)
            has_room &= score == score.min()
        turn = jnp.where(has_room, host + len(host) * (host < start), NEVER).min()
        return jnp.where(turn < len(host), turn, turn - len(host))


@dataclass(frozen=True)
class Queue:
    """The waiting jobs. Their places count up from 0 in order of arrival, and -1 stands for none.

    The engine keeps a tree of their keys, so nothing here goes through the queue.
    """

    length: Array
    sizes: Array  # [group] with `by_size`, the GPUs of each group's jobs, rising
    least_keys: Array  # [group] NEVER where no job waits
    # The first place whose key is at most a bound: one for all, or one for each group.
    find: Callable[[ArrayLike], Array]
    job: Callable[[ArrayLike], Job]  # at a place; all zeros but for the seed, if none waits there

    def first(self) -> Array:
        return self.find(NEVER)

    def least(self) -> Array:
        """The first place of those with the least key."""
        return self.find(self.least_keys.min())


class SchedulerPolicy(Policy):
    """What both kinds have."""

    looks_ahead: ClassVar[bool] = False  # whether it calls `Cluster.free_by` or `.fit_time`
    # Whether its arrays may end in hosts with no GPUs, and in sizes of NEVER. Pools of different
    # sizes can then share a compilation.
    padded: ClassVar[bool] = False

    def init(self, cluster: Cluster) -> Any:
        """The state, before anything has happened."""
        return ()


class QueueOrder(SchedulerPolicy):
    """Chooses the job to be granted next. With no method replaced, it is the first to have come."""

    role = "queue"
    groups: ClassVar[int] = 1  # how many `group` sorts the jobs into
    by_size: ClassVar[bool] = False  # whether each size of job is a group, in place of those
    preempts: ClassVar[Literal["never", "on request", "always"]] = "never"

    def key(self, job: Job) -> Any:
        """An integer that the job keeps while it waits."""
        return 0

    def group(self, job: Job) -> Any:
        """Likewise, from 0 to `groups` - 1."""
        return 0

    def choose(self, queue: Queue, cluster: Cluster, state: Any) -> Any:
        """The place of the next job, or a pair of that and the free GPUs [host] that it may have.

        The pass ends if the place is -1, or if the job does not fit.
        """
        return queue.least()

    def update(self, job: Job, cluster: Cluster, state: Any) -> Any:
        """The state after that job is granted a lease."""
        return state


class Placement(SchedulerPolicy):
    """Chooses the hosts of a job that fits. Only `choose` is required."""

    role = "placement"

    def choose(self, job: Job, cluster: Cluster, state: Any) -> Any:
        """The host of a job that does not span."""
        raise NotImplementedError("define this method")

    def span_from(self, job: Job, cluster: Cluster, state: Any) -> Any:
        """One that spans takes wholly free hosts from this one upwards, wrapping around."""
        return 0

    def update(self, job: Job, cluster: Cluster, state: Any, last_host: Array) -> Any:
        """The state after that job is granted a lease."""
        return state
