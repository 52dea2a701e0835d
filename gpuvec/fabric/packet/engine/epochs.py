"""What routing holds to be alive, as tables with a row for each state of the faults."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.faults import ALL_LOST, damage
from gpuvec.fabric.model.network import Graph, Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.runtime.arrays import AnyArray as Array


class Detours(NamedTuple):
    """What routing holds to be alive, by tier. See `Graph` for groups and prefixes."""

    # [epoch, group, prefix] Whether that link up is. At tier 1, its choice's width or 0.
    alive: tuple[Array, ...]
    # [epoch, prefix of the tier below, group, group] Whether a live route joins those two switches.
    joined: tuple[Any, ...]


def plan_detours(scenario: Scenario, known: NDArray[np.bool_], widths: Ints) -> Detours:
    """`widths` are the shares of the draws that the choices at tier 1 get."""
    graph = scenario.network.graph
    loss, _ = damage(scenario.faults, graph, known)
    alive: list[Any] = [(loss < ALL_LOST)[..., ascents] for ascents in graph.ascents]
    alive[1] = alive[1] * widths
    joined = (_joined(graph, alive, tier) for tier in range(1, graph.tiers))
    return Detours(tuple(alive), (None, *joined))


def _joined(graph: Graph, alive: list[Any], tier: int) -> NDArray[np.bool_]:
    """Two switches are joined if both can climb the same way to a tier at which they meet."""
    hosts = np.unique(graph.groups[tier], return_index=True)[1]  # one under each group
    prefixes = graph.routes // graph.stride(tier - 1)
    joined: Any = np.eye(len(hosts), dtype=bool)
    climbs = np.ones((len(hosts), prefixes), bool)
    for above in range(tier, graph.tiers):
        own = alive[above][..., graph.groups[above][hosts], :] > 0
        climbs = np.repeat(climbs, graph.fanouts[above], axis=-1) & own
        ways = climbs.reshape(*climbs.shape[:-1], prefixes, -1).swapaxes(-2, -3).astype(np.float32)
        meeting = graph.groups[above + 1][hosts]
        joined = joined | (meeting == meeting[:, None]) & (ways @ ways.swapaxes(-1, -2) > 0)
    return np.asarray(joined)
