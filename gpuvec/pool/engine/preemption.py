"""Which lease a job preempts next."""

from jax import Array

from gpuvec.pool.engine import views
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.racks import set_closes
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import PREEMPTED, RUNNING, State
from gpuvec.pool.engine.support import count_rows, first, least_that, or_never, pick, update
from gpuvec.pool.policies.base import NEVER
from gpuvec.runtime.arrays import take


def preempt(shape: Shape, params: Params, state: State, where: Array, place: Array) -> State:
    """Have the next victim of the job at that place stop before anything else happens."""
    job = views.waiting_job(shape, params, state, take(state.queue.job, place))
    cluster = views.cluster(shape, params, state)

    def enough(turns: Array) -> Array:
        """The first turn by which the job fits, if each lease is released in its own."""
        by_gpu = views.by_gpu(state, turns, -NEVER, NEVER)
        candidates = pick(where & (turns > -NEVER), turns, NEVER)
        return least_that(
            lambda turn: cluster.can_place(job, count_rows(by_gpu <= turn)), candidates
        )

    # First the victim's rank, and then its place among those of that rank.
    ranks = views.lease_ranks(shape, params, state)
    rank = -enough(pick(ranks > take(state.queue.rank, place), -ranks, NEVER))
    turns = pick(ranks > rank, -NEVER, or_never(ranks == rank, -state.leases.place))
    victim = first(turns == enough(turns))
    state = state._replace(leases=update(state.leases, victim, where, status=RUNNING | PREEMPTED))
    return set_closes(state, victim, where, state.tick, sooner=True)
