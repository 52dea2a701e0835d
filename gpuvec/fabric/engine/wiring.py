"""The fixed index tables by which the engine treats all tiers of switches as one."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.clos import Clos

Index = NDArray[np.int32]


@dataclass(frozen=True)
class Tier:
    ingress: Index  # [switch, port] the link that leads in
    seat: Index  # [switch, 1] where its arrivals begin, in the flattened rows


@dataclass(frozen=True)
class Wiring:
    """A tick's arrivals at all switches stand in rows of one length. No switch spans two rows."""

    tiers: tuple[Tier, ...]
    first_link: Index  # [row, i] of the switch that this place belongs to
    tier: Index  # [row, i] of that switch, from 0 for a leaf
    pod: Index  # [row, i]


@lru_cache(maxsize=16)
def wire_up(clos: Clos, slots: int) -> Wiring:
    cables = clos.cables
    way_in = np.empty(clos.links, np.int64)  # by the link that leaves through the same port
    way_in[cables.up], way_in[cables.down] = cables.down, cables.up
    _, *counts = clos.nodes.values()
    sizes = list(zip(counts, (clos.leaf_ports, clos.spine_ports, clos.pods), strict=True))
    width, first = slots * clos.most_ports, clos.hosts
    tiers, rows = [], np.empty((3, 0, width), np.int32)
    for tier, (switches, ports) in enumerate(sizes[: 3 if clos.cores else 2]):
        out = first + np.arange(switches * ports).reshape(switches, ports)
        span, first = slots * ports, first + out.size
        row, position = np.divmod(np.arange(switches), width // span)
        seat = (row * width + position * span)[:, None]
        about = np.zeros((3, (row[-1] + 1) * width), np.int32)
        about[0] = clos.hosts
        pod = np.arange(switches) * clos.pods // switches
        for table, values in zip(about, (out[:, :1], tier, pod[:, None]), strict=True):
            table[seat + np.arange(span)] = values
        tiers.append(Tier(way_in[out].astype(np.int32), (seat + rows[0].size).astype(np.int32)))
        rows = np.hstack([rows, about.reshape(3, -1, width)])
    return Wiring(tuple(tiers), *rows)
