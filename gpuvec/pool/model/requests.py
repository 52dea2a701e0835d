"""What jobs ask for, resolved against the pool's hosts. An origin is a client or a log's row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.pool.model.keys import ClientGroup
from gpuvec.pool.model.log import JobLog, Labels
from gpuvec.pool.model.units import SHARE_ONE, Ints, ticks

MOST_PARTS = 2**36  # that a job counts as, which keeps sums of work within 64 bits


class Requests(NamedTuple):
    """[origin]"""

    gpus: Ints  # whole ones; 1 for a fraction
    nodes: Ints  # 0 for any number
    types: Ints  # a bit for each of the pool's types that it accepts
    share: Ints  # parts of a shared GPU, or 0 if it takes whole ones
    user: Ints
    priority: Ints
    limit: Ints  # 0 if it states none


class Asked(NamedTuple):
    """[origin] The same in the user's words, from either source of jobs."""

    gpus: Ints
    parts: Ints
    nodes: Ints
    types: Labels[tuple[str, ...]]
    users: Labels[str]
    priority: Ints
    limit: Ints


def asked_by_log(log: JobLog) -> Asked:
    none = np.zeros(len(log), np.int64)
    return Asked(
        gpus=log.gpus,
        parts=log.gpus * SHARE_ONE if log.parts is None else log.parts,
        nodes=none if log.nodes is None else log.nodes,
        types=log.types or Labels(none, ((),)),
        users=log.users or Labels(none, ("",)),
        priority=none if log.priority is None else log.priority,
        limit=log.limit if log.stated is None else log.limit * log.stated,
    )


def asked_by_clients(groups: Sequence[ClientGroup]) -> Asked:
    """A client that names no user is a user of its own."""
    group = np.repeat(np.arange(len(groups)), [each.count for each in groups])
    numbers = [
        (g.gpus, round(g.gpus * g.fraction * SHARE_ONE), g.nodes or 0, g.priority, g.limit or 0)
        for g in groups
    ]
    gpus, parts, nodes, priority, limit = np.array(numbers, np.int64).reshape(-1, 5)[group].T
    known: dict[str, int] = {}
    users = [
        known.setdefault(groups[own].user or f"client{client}", len(known))
        for client, own in enumerate(group.tolist())
    ]
    types = Labels(group, tuple(tuple(each.gpu_type) for each in groups))
    named = Labels(np.array(users, np.int64), tuple(known))
    return Asked(gpus, parts, nodes, types, named, priority, ticks(limit))  # type: ignore[arg-type]


def type_bits(accepted: Sequence[str], types: Sequence[str]) -> int:
    """Where no host has a type, or the job names none, it accepts them all."""
    wanted = {name.casefold() for name in accepted} if any(types) else set()
    return sum(
        1 << bit for bit, name in enumerate(types) if not wanted or name.casefold() in wanted
    )


def resolve(asked: Asked, types: Sequence[str], hosts: int, sharing: bool) -> Requests:
    """A pool of one host stands for a count of GPUs, so node counts do not apply to it."""
    gpus = -(-asked.parts // SHARE_ONE) if sharing else asked.gpus
    bits = np.array([type_bits(accepted, types) for accepted in asked.types.names], np.int64)
    return Requests(
        gpus=gpus,
        nodes=np.minimum(asked.nodes, gpus) * (hosts > 1),
        types=bits[asked.types.codes],
        share=asked.parts * ((asked.parts < SHARE_ONE) & sharing),
        user=asked.users.codes,
        priority=asked.priority,
        limit=asked.limit,
    )


class Needs(NamedTuple):
    """[need] The distinct things that jobs need of hosts, by rising GPUs."""

    gpus: Ints
    nodes: Ints
    types: Ints
    share: Ints
    feasible: NDArray[np.bool_]  # whether the pool could place it, if nothing else ran
    spans: NDArray[np.bool_]  # whether it could ever run on several hosts
    slowest: Ints  # the least speed of the hosts that it accepts
    of_origin: Ints  # [origin]


def distinct_needs(requests: Requests, sizes: Ints, types: Ints, speeds: Ints) -> Needs:
    """For hosts with these GPUs, types and speeds."""
    code = np.zeros(len(requests.gpus), np.int64)
    for column in requests[:4]:
        if column.any():
            values, own = np.unique(column, return_inverse=True)
            code = np.unique(code * len(values) + own, return_inverse=True)[1]
    first = np.unique(code, return_index=True)[1]
    gpus, nodes, bits, share = (column[first] for column in requests[:4])
    feasible, spans, slowest = gpus < 0, gpus < 0, np.ones_like(gpus)
    for accepted in np.unique(bits):
        usable, own = accepted >> types & 1 > 0, bits == accepted
        if not len(rising := np.sort(sizes[usable])):
            continue
        each, larger = np.divmod(gpus[own], np.maximum(nodes[own], 1))
        with_each, with_more = len(rising) - np.searchsorted(rising, [each, each + 1])
        evenly = (with_each >= nodes[own]) & (with_more >= larger)
        feasible[own] = np.where(nodes[own] > 0, evenly, gpus[own] <= rising.sum())
        smaller = np.append(0, rising.cumsum())[np.searchsorted(rising, gpus[own])]
        spans[own] = feasible[own] & np.where(nodes[own] > 0, nodes[own] > 1, gpus[own] <= smaller)
        slowest[own] = speeds[usable].min()
    return Needs(gpus, nodes, bits, share, feasible, spans, slowest, code)
