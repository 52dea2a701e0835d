"""The flow table as lanes, each of which carries its flows one after another.

A step touches only lanes, so its cost does not grow with a collective's steps and rounds.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.clos import Clos
from gpuvec.fabric.model.flows import NONE
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.scenario import Scenario


@dataclass(frozen=True, eq=False)
class Lanes:
    clos: Clos
    spray: bool
    of_flow: Ints  # [flow] its lane
    first: Ints  # [lane] its first flow
    src: Ints  # [lane] host
    dst: Ints  # [lane] host
    crosses: NDArray[np.bool_]  # [lane] whether it leaves its leaf
    mean_size: NDArray[np.float64]  # [lane] bytes of payload in one of its flows
    awaited: NDArray[np.bool_]  # [lane] whether the run lasts until it is done
    # [flow + 1] The last entry stands for "no flow", and the last counter for "no counter".
    following: Ints  # the next flow of the lane
    size: Ints  # bytes of payload
    wait: Ints  # counter
    threshold: Ints
    signal_finished: Ints  # counter
    signal_received: Ints  # counter
    counters: int

    @property
    def flows(self) -> int:
        return len(self.of_flow)

    @property
    def paths(self) -> int:
        """Of one lane."""
        return self.clos.spines if self.spray else 1

    @property
    def most_per_host(self) -> int:
        return int(np.bincount(self.src).max())

    @property
    def receivers_signal(self) -> bool:
        return bool((self.signal_received < self.counters).any())


def plan_lanes(scenario: Scenario, with_background: bool) -> Lanes:
    flows, clos = scenario.flows, scenario.network.clos
    _, first, of_flow = np.unique(flows.connection, return_index=True, return_inverse=True)
    order = np.argsort(of_flow, kind="stable")
    following = np.full(len(flows) + 1, len(flows))
    following[order[:-1]] = np.where(np.diff(of_flow[order]) == 0, order[1:], len(flows))
    background = np.array([workload.background for workload in scenario.workloads])

    def counter(column: Ints) -> Ints:
        return np.append(np.where(column == NONE, flows.counters, column), flows.counters)

    return Lanes(
        clos=clos,
        spray=scenario.routing.policy == "spray",
        of_flow=of_flow,
        first=first,
        src=flows.src[first],
        dst=flows.dst[first],
        crosses=~clos.share_a_leaf(flows.src[first], flows.dst[first]),
        mean_size=np.bincount(of_flow, flows.size) / np.bincount(of_flow),
        awaited=with_background | ~background[flows.workload[first]],
        following=following,
        size=np.append(flows.size, 1),
        wait=counter(flows.wait),
        threshold=np.append(np.where(flows.wait == NONE, 0, flows.threshold), 0),
        signal_finished=counter(flows.signal_finished),
        signal_received=counter(flows.signal_received),
        counters=flows.counters,
    )
