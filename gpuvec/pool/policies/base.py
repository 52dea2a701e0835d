"""What a queue order and a placement are given, and what they must give back.

Their methods are pure JAX functions for one seed. A state is any tree of arrays. Numbers are int64
scalars, unless a comment says otherwise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

from gpuvec.inputs.policy import Policy
from gpuvec.runtime.deferred import jax, jnp
from gpuvec.runtime.draws import draw

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike

NEVER = 2**58  # later than any time. A key lies strictly between -NEVER and NEVER
FACTOR_BITS = 28  # the binary places of a factor of priority
Result = TypeVar("Result")
_HOST_BITS = 15
_POLICY = 107  # the purpose of policies' draws


def factor(part: Any, whole: Any) -> Any:
    """part / whole, which is from 0 to 1, with FACTOR_BITS places. For integers or int64 arrays."""
    return part * (2**62 // whole) + 2 ** (61 - FACTOR_BITS) >> 62 - FACTOR_BITS


class Need(NamedTuple):
    """What jobs need of hosts. A `Job` has these fields too, and can stand for its need."""

    gpus: Any  # 1 for a share
    nodes: Any  # 0 for any number
    types: Any  # a bit for each of `Cluster.types` that it accepts
    share: Any  # of a shared GPU, in 7,000ths; or 0 if it takes whole ones


class Job(NamedTuple):
    """A job as the scheduler knows it, which is without its duration."""

    number: Array  # in the order of submission
    client: Array
    gpus: Array
    # bool. For a queue order, whether it is larger than the largest host. For a placement, whether
    # it is about to take several.
    spans: Array
    limit_us: Array  # the time that it requests
    submit_us: Array
    restarts: Array
    seed: Array
    nodes: Any = 0
    types: Any = -1
    share: Any = 0
    user: Any = 0
    priority: Any = 0  # its own
    left_us: Any = 0  # the work that it requests, less what it has kept or would keep if suspended
    service_us: Any = 0  # the time of all its runs, where jobs can be preempted or checkpointed
    run_us: Any = -1  # of the run that is under way, or -1 if it waits

    def draw(self, index: ArrayLike = 0) -> Array:
        """A uniform integer below 2**32, which depends only on the seed, the job and the index."""
        numbers = self.seed, _POLICY, self.number, index
        return jnp.asarray(draw(*(jnp.asarray(x).astype(jnp.uint32) for x in numbers)), jnp.int64)


def lacking(what: str, setting: str) -> Callable[..., Any]:
    """Stands for a part of a view that a policy has not asked for."""

    def refuse(*_: Any) -> Any:
        raise ValueError(f"it {what}; set `{setting} = True` in its class")

    return refuse


_NO_FAIR_SHARE = lacking("reads fair share", "shares_fairly")
_NO_ORDER = lacking("puts the queue in another order", "reorders")


class Branch(Protocol):
    def __call__(
        self, holds: Array, then: Callable[[], Result], otherwise: Callable[[], Result], /
    ) -> Result: ...


def both_branches(
    holds: Array, then: Callable[[], Result], otherwise: Callable[[], Result]
) -> Result:
    return jax.tree.map(lambda x, y: jnp.where(holds, x, y), then(), otherwise())  # type: ignore[no-any-return]


def _cumsum(amounts: Array) -> Array:
    return amounts.cumsum()


class Index(NamedTuple):
    """An engine's quicker ways to answer questions about one array of free GPUs."""

    free: Array
    most: Callable[[], Array]
    whole: Callable[[], Array]  # the GPUs of the hosts that are wholly free
    by_free: Callable[[Array, int, Array], Array]


@dataclass(frozen=True)
class Cluster:
    """The hosts as the scheduler believes them to be."""

    gpus: Array  # [host]
    free: Array  # [host] GPUs; 0 on a host that is not open
    largest_host: Array
    now_us: Array
    # These two need `looks_ahead`, and suppose that each lease is released when it is due.
    free_by: Callable[[ArrayLike], Array]  # from a time to the GPUs [host] that are free by then
    fit_time: Callable[[Job], Array]  # the earliest at which it fits: 0 if it does now, or NEVER
    speeds: Any = None  # [host] in 10,000ths
    types: Any = None  # [host] the bit of each one's type, or None if every job accepts every host
    shared: Any = None  # [host] the most parts left on one of its shared GPUs; None with no shares
    spans: bool = True  # whether a job could ever take several hosts
    counts_nodes: bool = True  # whether a job could state a number of nodes
    total_gpus: Any = None
    priorities: Any = None  # [2] the jobs' own priorities that count as 0 and as 1
    fair_share: Callable[[], Array] = _NO_FAIR_SHARE  # [user] factors
    # From ranks [...] to the GPUs [..., host] that would be free if a job of that rank preempted
    # all that it may. None where there is no preemption.
    free_for: Callable[[Array], Array] | None = None
    # `jnp.where` for two functions of no arguments. A lone seed on a CPU calls only one of them.
    branch: Branch = both_branches
    running_sum: Callable[[Array], Array] = _cumsum
    index: Index | None = None

    def room(self, free: Array | None = None) -> Array:
        """[2] The largest job that would fit on one host, and the largest on several."""
        free = self.free if free is None else free
        return jnp.stack([free.max(-1), self._whole(free).sum(-1)])

    def fits(self, gpus: Array, free: Array | None = None) -> Array:
        """Whether a job of each of these sizes could be placed, if it needed nothing else."""
        free = self.free if free is None else free
        on_one = gpus <= self._most(free)
        if not self.spans:
            return on_one

        def or_on_several() -> Array:
            if self.index and free is self.index.free:
                return on_one | (gpus <= self.index.whole())
            return on_one | (gpus <= _count(self._whole(free)))

        return (
            or_on_several() if on_one.ndim else self.branch(on_one, lambda: on_one, or_on_several)
        )

    def usable(self, need: Need | Job, free: Array) -> Array:
        """[..., host] These numbers, with 0 on the hosts of types that it does not accept."""
        if self.types is None:
            return free
        return jnp.where(need.types[..., None] & self.types > 0, free, 0)

    def can_place(
        self, need: Need | Job, free: Array | None = None, joinable: Array | bool = True
    ) -> Array:
        """Whether each need fits. It may join the shared GPUs of the `joinable` hosts."""
        free = self.usable(need, self.free if free is None else free)
        fits = self.fits(need.gpus, free)
        if self.counts_nodes:
            each, larger = jnp.divmod(need.gpus, jnp.maximum(need.nodes, 1))
            evenly = _count(free >= each[..., None]) >= need.nodes
            evenly &= _count(free > each[..., None]) >= larger
            fits = jnp.where(need.nodes > 0, evenly, fits)
        if self.shared is not None:
            roomiest = self.usable(need, jnp.where(joinable, self.shared, 0)).max(-1)
            fits |= (need.share > 0) & (need.share <= roomiest)
        return fits

    def can_start(self, need: Need | Job, rank: Array) -> Array:
        """Whether each need fits, or would once a job of that rank had preempted others."""
        return self.can_place(need, None if self.free_for is None else self.free_for(rank))

    def takes_several(self, job: Job, free: Array) -> Array:
        """Whether a job that fits these GPUs, which are usable, would take several hosts."""
        if not self.spans:
            return jnp.asarray(False)
        return jnp.asarray((job.nodes > 1) | (self._most(free) < job.gpus))

    def spread(self, job: Job, free: Array, start: ArrayLike = 0) -> tuple[Array, Array]:
        """[host] What such a job would book and use, taking its hosts from `start` on."""
        empty = self._whole(free)
        used = jnp.clip(job.gpus - self._before(empty, start), 0, empty)
        booked = jnp.where(used > 0, empty, 0)
        if not self.counts_nodes:
            return booked, used
        each, larger = jnp.divmod(job.gpus, jnp.maximum(job.nodes, 1))
        more = (free > each) & (self._before(free > each, start) < larger)
        others = (free >= each) & ~more
        others &= self._before(others, start) < job.nodes - larger
        evenly = jnp.where(more, each + 1, each * others)
        return jnp.where(job.nodes > 0, evenly, booked), jnp.where(job.nodes > 0, evenly, used)

    def best(self, job: Job, score: ArrayLike = 0, start: ArrayLike = 0) -> Array:
        """Of the hosts with room, that of least score[host]; of equals, the first from `start`."""
        has_room = self.free >= job.gpus
        if jnp.ndim(score):
            worst = jnp.inf if jnp.issubdtype(jnp.result_type(score), jnp.floating) else NEVER
            score = jnp.where(has_room, jnp.asarray(score).astype(type(worst)), worst)
            has_room &= score == score.min()
        return _first_least(has_room, 0, start)

    def by_free(self, job: Job, sign: int, start: ArrayLike = 0) -> Array:
        """`best(job, sign * free, start)` for a sign of 1, 0 or -1, in less time."""
        if self.index and self.free is self.index.free:
            return self.index.by_free(job.gpus, sign, jnp.asarray(start, jnp.int64))
        free = self.free.astype(jnp.int32)
        return _first_least(
            free >= jnp.minimum(job.gpus, 2**30).astype(jnp.int32), sign * free, start
        )

    def _before(self, amounts: Array, start: ArrayLike) -> Array:
        """[host] The sum over the hosts before each, upwards from `start` and wrapping around."""
        amounts, start = amounts.astype(jnp.int32), jnp.clip(start, 0, len(amounts))
        sums = self.running_sum(amounts)
        skipped = jnp.where(start > 0, sums[jnp.maximum(start - 1, 0)], 0)
        wrapped = jnp.arange(len(amounts), dtype=jnp.int32) < start.astype(jnp.int32)
        return sums - amounts - skipped + jnp.where(wrapped, sums[-1], 0)

    def _most(self, free: Array) -> Array:
        if self.index and free is self.index.free:
            return self.index.most()
        return free.astype(jnp.int32).max(-1).astype(jnp.int64)

    def _whole(self, free: Array) -> Array:
        return jnp.where(free == self.gpus, free, 0)


# GPUs are counted in 32 bits, of which a CPU takes twice as many at once.
def _count(amounts: Array) -> Array:
    return amounts.astype(jnp.int32).sum(-1, dtype=jnp.int32).astype(jnp.int64)


def _first_least(among: Array, score: Any, start: ArrayLike) -> Array:
    """The host of least score, which is within ±2**13; of equals, the first from `start`."""
    host = jnp.arange(len(among), dtype=jnp.int32)
    wrapped = host < jnp.clip(start, 0, len(among)).astype(jnp.int32)
    key = jnp.where(
        among, score << _HOST_BITS + 1 | wrapped.astype(jnp.int32) << _HOST_BITS | host, 2**31 - 1
    ).min()
    return jnp.asarray(key & 2**_HOST_BITS - 1, jnp.int64)


@dataclass(frozen=True)
class Queue:
    """The waiting jobs that are within their users' caps.

    Their places count up from 0 in order of arrival, and -1 stands for none.
    """

    length: Array  # counts those at a cap too
    sizes: Array  # [group] with `by_size`, the GPUs of each group's jobs, rising
    least_keys: Array  # [group] NEVER where no job waits
    # The first place whose key is at most a bound: one for all, or one for each group.
    find: Callable[[ArrayLike], Array]
    job: Callable[[ArrayLike], Job]  # at a place; all zeros but for the seed, if none waits there
    needs: Any = None  # [group] with `by_size`, the `Need` of each group's jobs
    # From a function of jobs to this queue with "first" meaning the least of the numbers that the
    # function gives in a tuple, and then the lowest place.
    ordered: Callable[[Callable[[Job], tuple[Any, ...]]], Queue] = _NO_ORDER

    counts: Any = None  # [group] of waiting jobs, where that is quicker to know than `least_keys`

    def occupied(self) -> Array:
        """[group] False only where no job waits."""
        return self.least_keys < NEVER if self.counts is None else jnp.asarray(self.counts > 0)

    def first(self) -> Array:
        return self.find(NEVER)

    def least(self) -> Array:
        """The first place of those with the least key."""
        return self.find(self.least_keys.min())


class SchedulerPolicy(Policy):
    """What both kinds have."""

    looks_ahead: ClassVar[bool] = False  # whether it calls `Cluster.free_by` or `.fit_time`
    shares_fairly: ClassVar[bool] = False  # whether it calls `Cluster.fair_share`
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
    by_size: ClassVar[bool] = False  # whether each need is a group, in place of those
    reorders: ClassVar[bool] = False  # whether it calls `Queue.ordered`
    # Whether a chosen job that does not fit preempts. "on request" is under `scheduler.preemption`.
    preempts: ClassVar[Literal["never", "on request", "always"]] = "never"

    def key(self, job: Job) -> Any:
        """An integer that the job keeps while it waits."""
        return 0

    def group(self, job: Job) -> Any:
        """Likewise, from 0 to `groups` - 1."""
        return 0

    def choose(self, queue: Queue, cluster: Cluster, state: Any) -> Any:
        """The place of the next job. A tuple adds the free GPUs [host] that it may have, and then
        perhaps whether it may join the shared GPUs of each host.

        The pass ends if the place is -1, or if the job neither fits nor can preempt.
        """
        return queue.least()

    def update(self, job: Job, cluster: Cluster, state: Any) -> Any:
        """The state after that job is granted a lease."""
        return state

    def preemption_rank(self, job: Job, now_us: Array) -> Any:
        """An integer. A job may preempt those of a greater one, and keeps its own while it waits.

        An order that always preempts has it as the key, and `key` is not called.
        """
        return -job.priority

    def demoted_in(self, job: Job) -> Any:
        """The time, above 0, after which a running job's rank jumps and needs a pass; or NEVER."""
        return NEVER


class Placement(SchedulerPolicy):
    """Chooses the hosts of a job that fits. Only `choose` is required."""

    role = "placement"

    def choose(self, job: Job, cluster: Cluster, state: Any) -> Any:
        """The host of a job that does not span."""
        raise NotImplementedError("define this method")

    def span_from(self, job: Job, cluster: Cluster, state: Any) -> Any:
        """One that spans takes its hosts from this one upwards, wrapping around."""
        return 0

    def update(self, job: Job, cluster: Cluster, state: Any, last_host: Array) -> Any:
        """The state after that job is granted a lease."""
        return state
