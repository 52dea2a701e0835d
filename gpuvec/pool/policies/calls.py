"""Calls the methods of queue orders and placements, and checks what they return.

A wrong type or shape is refused while the program is traced. A wrong value shows only in the run,
so each function also gives the bits of `Mistake`, which stop the seed.
"""

from enum import IntFlag
from typing import Any

import jax.numpy as jnp
from jax import Array

from gpuvec.inputs.errors import InputError
from gpuvec.pool.policies.base import NEVER, Cluster, Job, Placement, Queue, QueueOrder
from gpuvec.runtime.policies import as_array, as_state, call, wrong_result

_PLACE = "the place of a waiting job or -1, alone or in a pair with the free GPUs of each host"
_HOST = "the number of a host with room for the job, as `cluster.best` does"


class Mistake(IntFlag):
    """The value that was impossible. The engine keeps the lower bits for its full arrays."""

    KEY = 16
    GROUP = 32
    PLACE = 64
    FREE = 128
    HOST = 256


def refuse_mistakes(order: QueueOrder, placement: Placement, bits: int) -> None:
    """Raise the error for the first mistake among these bits, if there is one."""
    groups = f"an integer from 0 to {order.groups - 1}, unless `groups` is raised"
    for mistake, policy, method, got, wanted in (
        (Mistake.KEY, order, "key", "a key out of range", "an integer within ±(2**58 - 1)"),
        (Mistake.GROUP, order, "group", "a group that does not exist", groups),
        (Mistake.PLACE, order, "choose", "a place at which no job waits", _PLACE),
        (Mistake.FREE, order, "choose", "GPUs that are not free", "from 0 to `cluster.free`"),
        (Mistake.HOST, placement, "choose", "a host that is full or does not exist", _HOST),
    ):
        if bits & mistake:
            raise wrong_result(policy, method, got, wanted)


def _bit(mistake: Mistake, made: Array) -> Array:
    return jnp.where(made, jnp.int64(mistake.value), 0)


def _integer(policy: QueueOrder | Placement, method: str, *arguments: Any) -> Array:
    value = call(policy, method, *arguments)
    return as_array(policy, method, value, "one integer", "iub").astype(jnp.int64)


def initial_state(policy: QueueOrder | Placement, cluster: Cluster) -> Any:
    return as_state(policy, "init", call(policy, "init", cluster))


def next_state(
    policy: QueueOrder | Placement, job: Job, cluster: Cluster, state: Any, *more: Array
) -> Any:
    return as_state(policy, "update", call(policy, "update", job, cluster, state, *more), state)


def key_and_group(order: QueueOrder, job: Job, sizes: Array) -> tuple[Array, Array, Array]:
    """What a job keeps while it waits, and the mistakes."""
    if not (isinstance(order.groups, int) and order.groups >= 1):
        raise InputError(f"{order.name}.groups: set it to a whole number, 1 or more")
    key = _integer(order, "key", job)
    mistakes = _bit(Mistake.KEY, (key <= -NEVER) | (key >= NEVER))
    if order.by_size:
        return key, (sizes[:-1] < job.gpus).sum(dtype=jnp.int64), mistakes
    group = _integer(order, "group", job)
    return key, group, mistakes | _bit(Mistake.GROUP, (group < 0) | (group >= order.groups))


def next_place(
    order: QueueOrder, queue: Queue, cluster: Cluster, state: Any
) -> tuple[Array, Array, Array]:
    """The place of the next job, the GPUs [host] that it may have, and the mistakes."""
    choice = call(order, "choose", queue, cluster, state)
    paired = isinstance(choice, tuple) and len(choice) == 2
    place, free = choice if paired else (choice, cluster.free)
    place = as_array(order, "choose", place, _PLACE).astype(jnp.int64)
    free = as_array(order, "choose", free, _PLACE, shape=cluster.free.shape).astype(jnp.int64)
    mistakes = _bit(Mistake.PLACE, (place != -1) & (queue.job(place).gpus == 0))
    if paired:
        mistakes |= _bit(Mistake.FREE, ((free < 0) | (free > cluster.free)).any())
    return place, free, mistakes


def next_host(
    placement: Placement, job: Job, cluster: Cluster, state: Any
) -> tuple[Array, Array, Array]:
    """The job's host, the host to start from if it spans, and the mistakes."""
    host = call(placement, "choose", job, cluster, state)
    host = as_array(placement, "choose", host, _HOST).astype(jnp.int64)
    has_room = (jnp.arange(len(cluster.free)) == host) & (cluster.free >= job.gpus)
    start = _integer(placement, "span_from", job, cluster, state)
    return host, start, _bit(Mistake.HOST, ~(job.spans | has_room.any()))
