"""Faults as tables with a row for each epoch: a stretch of ticks in which they do not change."""

import math
from typing import Any, NamedTuple

import numpy as np
from chex import Array
from numpy.typing import NDArray

from gpuvec.fabric.model.faults import ALL_LOST, Fault, seed_axis
from gpuvec.fabric.model.network import FULL_SPEED, Graph, Ints
from gpuvec.fabric.model.scenario import Scenario

NEVER = 2**62


class Detours(NamedTuple):
    """What routing holds to be alive, by tier. See `Graph` for groups and prefixes."""

    # [epoch, group, prefix] Whether that link up is. At tier 1, its choice's width or 0.
    alive: tuple[Array, ...]
    # [epoch, prefix of the tier below, group, group] Whether a live route joins those two switches.
    joined: tuple[Any, ...]


def _span(scenario: Scenario, fault: Fault) -> tuple[int, int]:
    until = NEVER if fault.until_ns is None else scenario.ticks(fault.until_ns)
    return scenario.ticks(fault.at_ns), until


def epoch_starts(scenario: Scenario) -> Ints:
    """Boundaries, from 0."""
    starts, lag = {0}, scenario.ticks(scenario.routing.detection_delay)
    for fault in scenario.faults:
        edges = [edge for edge in _span(scenario, fault) if edge < NEVER]
        starts.update(edges, [edge + lag for edge in edges if fault.loss == ALL_LOST])
    return np.array(sorted(starts))


def damage(scenario: Scenario, starts: Ints) -> tuple[Ints, Ints]:
    """[epoch, link] The loss and the speed at these boundaries, which may be before the run.

    They have a leading axis of seeds if the faults have.
    """
    graph, seeds = scenario.network.graph, seed_axis(scenario.faults)
    loss = np.zeros((len(starts), math.prod(seeds) * graph.link_count), np.int64)
    speed = np.full_like(loss, FULL_SPEED)
    for fault in scenario.faults:
        hit = slice(*np.searchsorted(starts, _span(scenario, fault))), fault.links(graph, seeds)
        loss[hit] = np.maximum(loss[hit], fault.loss)
        speed[hit] = np.minimum(speed[hit], fault.speed)
    loss, speed = (np.moveaxis(x.reshape(len(starts), *seeds, -1), 0, -2) for x in (loss, speed))
    return loss, speed


def plan_detours(scenario: Scenario, starts: Ints, widths: Ints) -> Detours:
    """`widths` are the shares of the draws that the choices at tier 1 get."""
    graph = scenario.network.graph
    loss, _ = damage(scenario, starts - scenario.ticks(scenario.routing.detection_delay))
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
