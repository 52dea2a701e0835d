"""A scenario's faults: when they hold, and the cables that each hits or a seed draws it from."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.network import (
    EMPTY,
    FULL_SPEED,
    LEAST_RATE,
    Graph,
    Ints,
    Network,
    show_numbers,
)
from gpuvec.fabric.model.purposes import FAULT
from gpuvec.inputs.errors import InputError, check_limit
from gpuvec.runtime.draws import Bits, draw

ALL_LOST = 2**32
MAX_CABLES = 50_000_000  # that faults hit or are drawn from, each counted once for each fault
MAX_RECURRENCES = 1_000_000  # within the time limit, times the number of faults
NEVER = 2**62


class Fault(NamedTuple):
    cables: Ints  # as the graph numbers them, after an axis of seeds if drawn for several
    at_ns: int
    until_ns: int | None
    loss: int  # a chunk is lost if its draw is below this
    speed: int  # out of FULL_SPEED
    drawn: int | None = None  # how many of the cables a seed hits, if not all
    period_ns: int = 0
    times: int = 1  # that it begins, within the time limit
    paused: bool = False  # whether it keeps its links from sending, as a storm of pause frames does

    def spans_ns(self) -> tuple[Ints, Ints]:
        """[times] When it begins, and when it ends or NEVER."""
        later = self.period_ns * np.arange(self.times)
        return self.at_ns + later, (NEVER if self.until_ns is None else self.until_ns) + later

    def for_seed(self, seed: Bits, number: int) -> "Fault":
        """Draws its cables for one seed, or for a column of them."""
        if self.drawn is None:
            return self
        order = draw(seed, FAULT, self.cables.astype(np.uint32), number)
        chosen = self.cables[np.argsort(order)[..., : self.drawn]]
        return self._replace(cables=np.sort(chosen), drawn=None)

    def links(self, graph: Graph, seeds: tuple[int, ...] = ()) -> Ints:
        """Those that it hits, as places in a flattened table [*seeds, link]."""
        both = np.concatenate([graph.up[self.cables], graph.down[self.cables]], axis=-1)
        return np.ravel(both + graph.link_count * np.arange(math.prod(seeds)).reshape(*seeds, 1))


class Epochs(NamedTuple):
    """The stretches of ticks in which faults do not change. Those that are alike share a state."""

    starts: Ints  # [epoch] boundaries, from 0
    state: Ints  # [epoch]
    holding: NDArray[np.bool_]  # [state, fault]
    known: NDArray[np.bool_]  # [state, fault] whether routing takes its links to be dead


def epochs_of(faults: tuple[Fault, ...], tick_ns: int, detection_ns: int) -> Epochs:
    def boundaries(times_ns: Ints) -> Ints:
        return np.where(times_ns < NEVER, -(-times_ns // tick_ns), NEVER)

    edges = [boundaries(np.stack(fault.spans_ns(), axis=1).ravel()) for fault in faults]
    for fault, own in zip(faults, list(edges), strict=True):
        edges.append(own[: len(own) * (fault.loss == ALL_LOST)] + -(-detection_ns // tick_ns))
    starts = np.unique(np.concatenate([[0], *edges]))
    starts = starts[starts < NEVER]
    inside = np.zeros((len(starts), len(edges) + 1), bool)  # with a spare column, for no faults
    for column, own in enumerate(edges):
        inside[:, column] = np.searchsorted(own, starts, "right") & 1
    packed = np.packbits(inside, axis=1)
    rows = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, state = np.unique(rows, return_index=True, return_inverse=True)
    return Epochs(starts, state, inside[first, : len(faults)], inside[first, len(faults) : -1])


def damage(faults: tuple[Fault, ...], graph: Graph, holds: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """[state, link] The loss and the speed, from holds[state, fault], after any axis of seeds."""
    seeds = seed_axis(faults)
    loss = np.zeros((len(holds), math.prod(seeds) * graph.link_count), np.int64)
    speed = np.full_like(loss, FULL_SPEED)
    for fault, states in zip(faults, holds.T, strict=True):
        hit = np.ix_(states, fault.links(graph, seeds))
        loss[hit] = np.maximum(loss[hit], fault.loss)
        speed[hit] = np.minimum(speed[hit], fault.speed)
    loss, speed = (np.moveaxis(x.reshape(len(holds), *seeds, -1), 0, -2) for x in (loss, speed))
    return loss, speed


def storms(faults: tuple[Fault, ...], graph: Graph, holds: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """[state, link] Whether a fault pauses it, after any axis of seeds."""
    seeds = seed_axis(faults)
    paused = np.zeros((len(holds), math.prod(seeds) * graph.link_count), bool)
    for fault, states in zip(faults, holds.T, strict=True):
        paused[np.ix_(states, fault.links(graph, seeds))] |= fault.paused
    return np.moveaxis(paused.reshape(len(holds), *seeds, -1), 0, -2)


def seed_axis(faults: tuple[Fault, ...]) -> tuple[int, ...]:
    """The number of seeds, if any fault is drawn for several, and otherwise nothing."""
    return max((fault.cables.shape[:-1] for fault in faults), default=())


def slowest_speeds(faults: tuple[Fault, ...], graph: Graph) -> Ints:
    """Returns the lowest speed that each link ever has, after any axis of seeds."""
    seeds = seed_axis(faults)
    speeds = np.full((*seeds, graph.link_count), FULL_SPEED)
    for fault in faults:
        np.minimum.at(speeds.ravel(), fault.links(graph, seeds), fault.speed)
    return speeds


def longest_run_ns(specs: list[keys.FaultKeys]) -> int:
    """A time limit within which the faults that have no `count` do not recur too often."""
    per_ns = sum(1 / spec.period for spec in specs if spec.period and not spec.count)
    return int(MAX_RECURRENCES / 2 / len(specs) / per_ns) if per_ns else NEVER


def read_faults(
    specs: list[keys.FaultKeys], network: Network, limit_ns: int, source: str
) -> tuple[Fault, ...]:
    faults, total, recurrences = [], 0, 0
    for index, spec in enumerate(specs):
        where = f"{source}: faults.{index}"
        cables = _cables(spec, network, where)
        total, what = total + len(cables), "cables for the faults so far to choose from"
        check_limit(total, MAX_CABLES, where, what, "use fewer faults, or name a node in each")
        speed = FULL_SPEED if spec.speed is None else round(spec.speed * FULL_SPEED)
        if network.rates[network.graph.up[cables]].min() * speed < LEAST_RATE * FULL_SPEED:
            raise InputError(f"{where}.speed: that is below 10Mbps; raise it, or use a loss of 1")
        loss = spec.loss if spec.loss is not None else float(spec.speed is None and not spec.paused)
        drawn = None if spec.share is None else max(round(spec.share * len(cables)), spec.share > 0)
        lost = round(loss * ALL_LOST)
        fault = Fault(cables, spec.at, spec.until, lost, speed, drawn, paused=spec.paused)
        if spec.period:
            count = min(max(-(-(limit_ns - spec.at) // spec.period), 1), spec.count or NEVER)
            recurrences += count - 1
            fewer = "give a lower 'count' or a longer 'period', or lower time_limit"
            check_limit(recurrences, MAX_RECURRENCES // len(specs), where, "recurrences", fewer)
            fault = fault._replace(period_ns=spec.period, times=count)
        faults.append(fault)
    return tuple(faults)


def _cables(spec: keys.FaultKeys, network: Network, where: str) -> Ints:
    graph = network.graph
    real = (graph.numbers != EMPTY) & (graph.node_tiers > 0)
    real[network.hosts] = True
    hit = real[graph.lower] & real[graph.upper]
    if spec.links not in (None, "all"):
        hit &= graph.node_tiers[graph.lower] == keys.LINKS.index(spec.links)
    for tier, kind in enumerate(keys.NODES):
        if (node := getattr(spec, kind)) is None:
            continue
        of_kind = real & (graph.node_tiers == tier)
        if not (own := of_kind & (graph.numbers == node)).any():
            numbers = np.unique(graph.numbers[of_kind]).tolist()
            tiers = "one tier" if graph.real_tiers == 1 else "two tiers"
            known = f"use {show_numbers(numbers)}" if numbers else f"this fabric has {tiers}"
            raise InputError(f"{where}.{kind}: there is no {kind} {node}; {known}")
        hit &= own[graph.lower] | own[graph.upper]
    if not hit.any():
        named = [f"{kind} {n}" for kind in keys.NODES if (n := getattr(spec, kind)) is not None]
        named += [f"'{spec.links}'"] if spec.links else []
        raise InputError(
            f"{where}: no link fits {' and '.join(named)}; name one node, or two that are joined"
        )
    return np.flatnonzero(hit)
