"""The fixed index tables by which the engine treats all tiers of switches as one."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.clos import Clos
from gpuvec.fabric.packet.engine.shape import Shape

Index = NDArray[np.int32]


class Places(NamedTuple):
    """[place] Of the switch that a place belongs to."""

    first_link: Any
    tier: Any  # from 0 for a leaf
    pod: Any


@dataclass(frozen=True)
class Tier:
    ingress: Index  # [switch, port] the link that leads in
    seat: Index  # [switch, 1] its first place


@dataclass(frozen=True)
class Wiring:
    """A tick's arrivals at all switches have places in rows of one length. No switch spans two.

    Number `i` of a row has the place `i * rows + row`, so each step along the rows is one slice.
    A shape that serves strips has one row, with no places to spare.
    """

    tiers: tuple[Tier, ...]
    rows: int
    places: Places


def wire_up(shape: Shape) -> Wiring:
    return _wire_up(shape.clos, shape.slots, shape.in_rows)


@lru_cache(maxsize=16)
def _wire_up(clos: Clos, slots: int, in_rows: bool) -> Wiring:
    cables = clos.cables
    way_in = np.empty(clos.links, np.int32)  # by the link that leaves through the same port
    way_in[cables.up], way_in[cables.down] = cables.down, cables.up
    _, *counts = clos.nodes.values()
    sizes = list(zip(counts, (clos.leaf_ports, clos.spine_ports, clos.pods), strict=True))
    width = slots * (clos.most_ports if in_rows else clos.links - clos.hosts)
    first, taken = clos.hosts, 0
    tiers: list[Any] = []
    for tier, (switches, ports) in enumerate(sizes[: 3 if clos.cores else 2]):
        out = first + np.arange(switches * ports).reshape(switches, ports)
        span, first = slots * ports, first + out.size
        row, position = np.divmod(np.arange(switches)[:, None], width // span)
        seat = taken + row * width + position * span
        taken += int(row.max() + 1) * width if in_rows else switches * span
        pod = np.arange(switches)[:, None] * clos.pods // switches
        tiers.append((way_in[out], seat, span, (out[:, :1], tier, pod)))
    rows, about = taken // width, np.zeros((3, taken), np.int32)
    about[0] = clos.hosts

    def interleaved(place: Any) -> Any:
        return (place % width * rows + place // width).astype(np.int32)

    for _, seat, span, values in tiers:
        for table, value in zip(about, values, strict=True):
            table[interleaved(seat + np.arange(span))] = value
    seated = tuple(Tier(ingress, interleaved(seat)) for ingress, seat, *_ in tiers)
    return Wiring(seated, rows, Places(*about))
