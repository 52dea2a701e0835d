"""Which links a seed's faults hold, and when. A pool's outages are in its trace instead."""

from gpuvec.core.recording import Json
from gpuvec.core.simulator import Scenario
from gpuvec.fabric import scenario as fabric
from gpuvec.fabric.faults import ALL_LOST
from gpuvec.fabric.topology import FULL_SPEED


def link_faults(scenario: Scenario, seed: int) -> list[Json]:
    if not isinstance(scenario, fabric.Scenario):
        return []
    cables, tick_ns = scenario.network.clos.cables, scenario.network.tick_ns

    def boundary_us(ns: int | None) -> float | None:
        return None if ns is None else scenario.ticks(ns) * tick_ns / 1000

    faults = (fault.for_seed(seed, number) for number, fault in enumerate(scenario.faults))
    return [
        {
            "links": sorted([*cables.up[own.cables].tolist(), *cables.down[own.cables].tolist()]),
            "start_us": boundary_us(own.at_ns),
            "end_us": boundary_us(own.until_ns),
            "loss": own.loss / ALL_LOST,
            "speed": own.speed / FULL_SPEED,
        }
        for own in faults
    ]
