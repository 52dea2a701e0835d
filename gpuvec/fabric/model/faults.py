"""A scenario's faults: the cables that each one hits, or that a seed draws it from."""

import math
from typing import NamedTuple

import numpy as np

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.clos import NODES, Clos
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.purposes import FAULT
from gpuvec.fabric.model.topology import FULL_SPEED, Network
from gpuvec.inputs.errors import InputError
from gpuvec.runtime.draws import Bits, draw

ALL_LOST = 2**32
MAX_CABLES = 50_000_000  # that faults hit or are drawn from, each counted once for each fault
_LEAST_RATE = 10**7


class Fault(NamedTuple):
    cables: Ints  # their places in `Clos.cables`, after an axis of seeds if drawn for several
    at_ns: int
    until_ns: int | None
    loss: int  # a chunk is lost if its draw is below this
    speed: int  # out of FULL_SPEED
    drawn: int | None = None  # how many of the cables a seed hits, if not all

    def for_seed(self, seed: Bits, number: int) -> "Fault":
        """For one seed, or for a column of them."""
        if self.drawn is None:
            return self
        luck = draw(seed, FAULT, self.cables.astype(np.uint32), number)
        return self._replace(
            cables=np.sort(self.cables[np.argsort(luck)[..., : self.drawn]]), drawn=None
        )

    def links(self, clos: Clos, seeds: tuple[int, ...]) -> Ints:
        """Those that it hits, as places in a flattened table [*seeds, link]."""
        both = np.concatenate([clos.cables.up[self.cables], clos.cables.down[self.cables]], axis=-1)
        return np.ravel(both + clos.links * np.arange(math.prod(seeds)).reshape(*seeds, 1))


def seed_axis(faults: tuple[Fault, ...]) -> tuple[int, ...]:
    """The number of seeds, if any fault is drawn for several, and otherwise nothing."""
    return max((fault.cables.shape[:-1] for fault in faults), default=())


def slowest_speeds(faults: tuple[Fault, ...], clos: Clos) -> Ints:
    """[link], after any axis of seeds."""
    seeds = seed_axis(faults)
    speeds = np.full((*seeds, clos.links), FULL_SPEED)
    for fault in faults:
        np.minimum.at(speeds.ravel(), fault.links(clos, seeds), fault.speed)
    return speeds


def read_faults(specs: list[keys.Fault], network: Network, source: str) -> tuple[Fault, ...]:
    faults, total = [], 0
    for index, spec in enumerate(specs):
        where = f"{source}: faults.{index}"
        cables = _cables(spec, network.clos, where)
        if (total := total + len(cables)) > MAX_CABLES:
            raise InputError(
                f"{where}: the faults so far choose from {total:,} cables between them, and the "
                f"limit is {MAX_CABLES:,}; use fewer faults, or name a node in each"
            )
        speed = FULL_SPEED if spec.speed is None else round(spec.speed * FULL_SPEED)
        if network.rates[network.clos.cables.up[cables]].min() * speed < _LEAST_RATE * FULL_SPEED:
            raise InputError(f"{where}.speed: that is below 10Mbps; raise it, or use a loss of 1")
        loss = spec.loss if spec.loss is not None else float(spec.speed is None)
        drawn = None if spec.share is None else max(round(spec.share * len(cables)), spec.share > 0)
        faults.append(Fault(cables, spec.at, spec.until, round(loss * ALL_LOST), speed, drawn))
    return tuple(faults)


def _cables(spec: keys.Fault, clos: Clos, where: str) -> Ints:
    cables = clos.cables
    hit = np.ones(len(cables.tier), bool)
    if spec.links not in (None, "all"):
        hit &= cables.tier == keys.LINKS.index(spec.links)
    for tier, (kind, count) in enumerate(clos.nodes.items()):
        if (node := getattr(spec, kind)) is None:
            continue
        if node >= count:
            known = f"use 0 to {count - 1}" if count else "this fabric has two tiers"
            raise InputError(f"{where}.{kind}: there is no {kind} {node}; {known}")
        from_below = (cables.tier == tier - 1) & (cables.upper == node)
        hit &= from_below | (cables.tier == tier) & (cables.lower == node)
    if not hit.any():
        named = [f"{kind} {node}" for kind in NODES if (node := getattr(spec, kind)) is not None]
        named += [f"'{spec.links}'"] if spec.links else []
        raise InputError(
            f"{where}: no link fits {' and '.join(named)}; name one node, or two that are joined"
        )
    return np.flatnonzero(hit)
