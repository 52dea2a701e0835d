"""A scenario's faults: the cables that each one hits, or that a seed draws it from."""

import math
from typing import NamedTuple

import numpy as np

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.network import FULL_SPEED, Graph, Ints, Network
from gpuvec.fabric.model.purposes import FAULT
from gpuvec.inputs.errors import InputError, check_limit
from gpuvec.runtime.draws import Bits, draw

ALL_LOST = 2**32
MAX_CABLES = 50_000_000  # that faults hit or are drawn from, each counted once for each fault
_LEAST_RATE = 10**7


class Fault(NamedTuple):
    cables: Ints  # as the graph numbers them, after an axis of seeds if drawn for several
    at_ns: int
    until_ns: int | None
    loss: int  # a chunk is lost if its draw is below this
    speed: int  # out of FULL_SPEED
    drawn: int | None = None  # how many of the cables a seed hits, if not all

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


def read_faults(specs: list[keys.FaultKeys], network: Network, source: str) -> tuple[Fault, ...]:
    faults, total = [], 0
    for index, spec in enumerate(specs):
        where = f"{source}: faults.{index}"
        cables = _cables(spec, network.graph, where)
        total, what = total + len(cables), "cables for the faults so far to choose from"
        check_limit(total, MAX_CABLES, where, what, "use fewer faults, or name a node in each")
        speed = FULL_SPEED if spec.speed is None else round(spec.speed * FULL_SPEED)
        if network.rates[network.graph.up[cables]].min() * speed < _LEAST_RATE * FULL_SPEED:
            raise InputError(f"{where}.speed: that is below 10Mbps; raise it, or use a loss of 1")
        loss = spec.loss if spec.loss is not None else float(spec.speed is None)
        drawn = None if spec.share is None else max(round(spec.share * len(cables)), spec.share > 0)
        faults.append(Fault(cables, spec.at, spec.until, round(loss * ALL_LOST), speed, drawn))
    return tuple(faults)


def _cables(spec: keys.FaultKeys, graph: Graph, where: str) -> Ints:
    hit = np.ones(len(graph.lower), bool)
    if spec.links not in (None, "all"):
        hit &= graph.node_tiers[graph.lower] == keys.LINKS.index(spec.links)
    for tier, kind in enumerate(keys.NODES):
        if (node := getattr(spec, kind)) is None:
            continue
        nodes = np.flatnonzero(graph.node_tiers == tier)
        if node >= len(nodes):
            known = f"use 0 to {len(nodes) - 1}" if len(nodes) else "this fabric has two tiers"
            raise InputError(f"{where}.{kind}: there is no {kind} {node}; {known}")
        hit &= (graph.lower == nodes[node]) | (graph.upper == nodes[node])
    if not hit.any():
        named = [f"{kind} {n}" for kind in keys.NODES if (n := getattr(spec, kind)) is not None]
        named += [f"'{spec.links}'"] if spec.links else []
        raise InputError(
            f"{where}: no link fits {' and '.join(named)}; name one node, or two that are joined"
        )
    return np.flatnonzero(hit)
