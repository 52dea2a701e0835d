"""Faults as tables with a row for each epoch: a stretch of ticks in which they do not change."""

import math
from typing import NamedTuple

import numpy as np
from chex import Array
from numpy.typing import NDArray

from gpuvec.fabric.model.faults import ALL_LOST, Fault, seed_axis
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import FULL_SPEED

NEVER = 2**62


class Detours(NamedTuple):
    """What routing holds to be alive."""

    hosts: Array  # [epoch, host]
    uplinks: Array  # [epoch, leaf, spine] the spine's width, or 0
    cores: Array  # [epoch, pod, route]
    joined: Array  # [epoch, pod, pod, spine] whether one of the spine's cores joins the pods
    reachable: Array  # [epoch, leaf, leaf]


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
    clos, seeds = scenario.network.clos, seed_axis(scenario.faults)
    loss = np.zeros((len(starts), math.prod(seeds) * clos.links), np.int64)
    speed = np.full_like(loss, FULL_SPEED)
    for fault in scenario.faults:
        hit = slice(*np.searchsorted(starts, _span(scenario, fault))), fault.links(clos, seeds)
        loss[hit], speed[hit] = (
            np.maximum(loss[hit], fault.loss),
            np.minimum(speed[hit], fault.speed),
        )
    loss, speed = (np.moveaxis(x.reshape(-1, *seeds, clos.links), 0, -2) for x in (loss, speed))
    return loss, speed


def plan_detours(scenario: Scenario, starts: Ints) -> Detours:
    clos = scenario.network.clos
    loss, _ = damage(scenario, starts - scenario.ticks(scenario.routing.detection_delay))
    count = math.prod(loss.shape[:-1])  # epochs, of all seeds
    alive = (loss < ALL_LOST).reshape(count, -1)[:, clos.cables.up]
    hosts, uplinks, cores = (alive[:, clos.cables.tier == tier] for tier in range(3))
    widths = np.diff([0, *scenario.spine_bounds(), 2**32])
    uplinks = uplinks.reshape(count, clos.leaves, clos.spines) * widths
    by_spine = cores.reshape(count, clos.pods, clos.spines, clos.cores_per_spine)
    joined = _any_in_common(by_spine.swapaxes(1, 2)) | np.eye(clos.pods, dtype=bool)
    # A leaf's usable routes: through the cores to other pods, and through spines within its own.
    by_pod = (uplinks > 0).reshape(count, clos.pods, clos.leaves_per_pod, clos.spines)
    routes = (by_pod[..., None] & by_spine[:, :, None]).reshape(count, clos.leaves, clos.cores)
    pod = np.arange(clos.leaves) // clos.leaves_per_pod
    reachable = np.where(pod == pod[:, None], _any_in_common(uplinks > 0), _any_in_common(routes))
    detours = Detours(
        hosts=hosts,
        uplinks=uplinks,
        cores=cores.reshape(count, clos.pods, clos.cores),
        joined=np.moveaxis(joined, 1, -1),
        reachable=reachable | np.eye(clos.leaves, dtype=bool),
    )
    return Detours(*(table.reshape(*loss.shape[:-1], *table.shape[1:]) for table in detours))


def _any_in_common(sets: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """[..., i, j] From [..., i, member]."""
    counts = sets.astype(np.float32)
    return np.asarray(counts @ counts.swapaxes(-1, -2) > 0)
