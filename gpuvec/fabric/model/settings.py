"""A fabric's numbers by dotted path, with the values that a file or another key gives them."""

from dataclasses import replace

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import FULL_SPEED
from gpuvec.inputs.settings import Setting, find_setting
from gpuvec.inputs.units import TIME


def setting(scenario: Scenario, path: str) -> Setting:
    spec, network, source = scenario.spec, scenario.network, scenario.document.source
    for index, workload in enumerate(scenario.workloads):
        if path.startswith(f"workloads.{index}."):
            return find_setting(workload.spec, path, source, skip=2)
    flows, tiers = scenario.flows, scenario.built_from
    implied = {
        **{f"topology.{key}": t.rates[0] for key, t in zip(keys.RATES, tiers, strict=False)},
        **{f"topology.{key}": t.link_delay_ns for key, t in zip(keys.DELAYS, tiers, strict=False)},
        "topology.uplink_bandwidth": network.rates_up(1),
        "topology.switch_delay": tiers[0].switch_delay_ns,
        "topology.buffer": tiers[0].buffer_down,
        "routing.weights": scenario.weights,
        "transport.retry_delay": scenario.transport.retry_delay
        or 2 * network.path_delay_ns(flows.src, flows.dst).max(),
    }
    for key, by_link in zip(("low", "high"), scenario.ecn_thresholds(), strict=True):
        implied[f"transport.ecn.{key}"] = by_link[network.graph.hosts :].min()
    for index, fault in enumerate(scenario.faults):
        implied[f"faults.{index}.loss"] = fault.loss / ALL_LOST
        implied[f"faults.{index}.speed"] = fault.speed / FULL_SPEED
        if spec.faults[index].share is None:
            implied[f"faults.{index}.share"] = 1
    found, chunk = find_setting(spec, path, source), scenario.transport.chunk
    if path in ("topology.buffer", "transport.window"):
        least = chunk + scenario.transport.header * (path == "topology.buffer")
        found = replace(found, least=least, resolution=chunk)
    elif path in ("routing.flowlet", "transport.ecn.low", "transport.ecn.high"):
        found = replace(found, resolution=chunk)
    elif path.startswith("routing.") and found.unit is TIME:
        found = replace(found, resolution=network.tick_ns / TIME.grains)
    return found.at(implied[path]) if path in implied else found
