"""What a user's policy sees, made from plain arrays that are copied from the books for each call.

The views search whole arrays, so they share nothing with the engine's trees and due times.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gpuvec.pool.policies import calls
from gpuvec.pool.policies.base import NEVER, Cluster, Job, Need, Queue, QueueOrder, lacking


class Fixed(NamedTuple):
    """What does not change in a run."""

    gpus: Any  # [host]
    speeds: Any  # [host]
    types: Any  # [host]
    priorities: Any  # [2]
    needs: Need | None  # [group] with `by_size`


class Bookings(NamedTuple):
    """[row] GPUs on one host each. The rows that pad them have none."""

    host: Any
    gpus: Any
    of: Any  # when they are due, or the `Job` that holds them


class Snapshot(NamedTuple):
    """The books. What the scenario has no use for is None."""

    now: Any
    free: Any  # [host]
    shared: Any  # [host]
    back: Any  # [host] from when it counts as open, which is past NEVER if it never does
    due: Bookings | None
    preemptible: Bookings | None  # on open hosts
    fair_share: Any  # [user]


class Waiting(NamedTuple):
    """[row] The jobs within their caps. The rows that pad them have NEVER as place and key."""

    place: Any
    key: Any
    group: Any
    job: Job


def cluster_view(order: QueueOrder, fixed: Fixed, books: Snapshot) -> Cluster:
    def by_host(bookings: Bookings, counted: Array) -> Array:
        return (
            jnp.zeros_like(books.free).at[bookings.host].add(jnp.where(counted, bookings.gpus, 0))
        )

    def free_by(time: Any) -> Array:
        assert books.due is not None
        held = by_host(books.due, books.due.of > time)
        return jnp.asarray(jnp.where(books.back <= time, fixed.gpus - held, 0))

    def fit_time(job: Job) -> Array:
        assert books.due is not None
        times = jnp.concatenate([jnp.zeros(1, jnp.int64), books.due.of, books.back]).clip(0, NEVER)
        fits = jax.vmap(lambda time: cluster.can_place(job, free_by(time), False))(times)
        return jnp.where(fits, times, NEVER).min()

    def free_for(ranks: Any) -> Array:
        held, ranks = books.preemptible, jnp.asarray(ranks)
        assert held is not None
        theirs = jax.vmap(lambda job: calls.rank(order, job, books.now))(held.of)
        released = jax.vmap(lambda rank: by_host(held, theirs > rank))(ranks.ravel())
        return jnp.reshape(books.free + released, (*ranks.shape, -1))

    blind = lacking("looks ahead", "looks_ahead")
    cluster = Cluster(
        gpus=fixed.gpus,
        free=books.free,
        largest_host=fixed.gpus.max(),
        now_us=books.now,
        free_by=free_by if books.due else blind,
        fit_time=fit_time if books.due else blind,
        speeds=fixed.speeds,
        types=fixed.types,
        shared=books.shared,
        total_gpus=fixed.gpus.sum(),
        priorities=fixed.priorities,
        free_for=free_for if books.preemptible else None,
    )
    if books.fair_share is None:
        return cluster
    return replace(cluster, fair_share=lambda: books.fair_share)


def queue_view(order: QueueOrder, needs: Need | None, waiting: Waiting, length: Array) -> Queue:
    place, key, group, jobs = waiting
    groups = len(needs.gpus) if needs else order.groups

    def job(at: Any) -> Job:
        own = (column.sum(where=place == at).astype(column.dtype) for column in jobs)
        return Job(*own)._replace(seed=jobs.seed[0])

    def ordered(numbers_of: Callable[[Job], tuple[Any, ...]]) -> Queue:
        numbers = jax.vmap(lambda job: tuple(map(jnp.asarray, numbers_of(job))))(jobs)
        return view(jnp.lexsort((place, *reversed(numbers))))

    def view(rows: Array) -> Queue:
        """With "first" meaning the first of these rows."""

        def find(bound: Any) -> Array:
            bounds = jnp.broadcast_to(jnp.asarray(bound).astype(jnp.int64), (groups,))
            found = ((key <= bounds[group]) & (place < NEVER))[rows]
            return jnp.asarray(jnp.where(found.any(), place[rows[found.argmax()]], -1))

        sizes = needs.gpus if needs else jnp.zeros(0, jnp.int64)
        least = jnp.full(groups, NEVER).at[group].min(key)
        queue = Queue(length, sizes, least, find, job, needs)
        return replace(queue, ordered=ordered) if order.reorders else queue

    return view(jnp.argsort(place))
