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


@lru_cache(maxsize=16)
def wire_up(clos: Clos, slots: int) -> Wiring:
    leaf, spine = np.indices((clos.leaves, clos.spines))
    hosts = np.arange(clos.hosts).reshape(clos.leaves, -1)
    links_in_and_first_out = [
        (
            np.hstack([clos.host_to_leaf(hosts), clos.spine_to_leaf(spine, leaf)]),
            clos.leaf_to_host(hosts[:, 0]),
        ),
        (clos.leaf_to_spine(leaf, spine).T, clos.spine_to_leaf(spine[0], 0)),
    ]
    width = slots * max(ingress.shape[1] for ingress, _ in links_in_and_first_out)
    tiers, rows = [], np.empty((0, width), np.int32)
    for ingress, first_out in links_in_and_first_out:
        span = slots * ingress.shape[1]
        row, position = np.divmod(np.arange(len(ingress)), width // span)
        seat = (row * width + position * span)[:, None]
        first_link = np.full((row[-1] + 1, width), clos.hosts, np.int32)
        first_link.flat[seat + np.arange(span)] = np.repeat(first_out, span)
        tiers.append(Tier(ingress.astype(np.int32), (seat + rows.size).astype(np.int32)))
        rows = np.vstack([rows, first_link])
    return Wiring(tuple(tiers), rows)
