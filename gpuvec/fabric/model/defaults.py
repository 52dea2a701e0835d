"""The defaults that follow the network. docs/scenarios.md gives the rules.

The schema's values suit 100 Gb/s and 1 us. Each stays wherever it is enough, so that a scenario
keeps the results that it has under version 1 of the model.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.clos import UNSIZED
from gpuvec.fabric.model.ideal import Pipe
from gpuvec.fabric.model.network import PS_PER_NS, Network
from gpuvec.fabric.model.pfc import usual_memory
from gpuvec.fabric.model.tasks import Tasks, Traffic
from gpuvec.fabric.policies.base import Router, Scale
from gpuvec.inputs.schema import Schema

_USUAL_RATE = keys.Topology.model_fields["bandwidth"].default
_ENOUGH = 0.99  # of the line rate


def scale_of(spec: keys.Fabric, network: Network) -> Scale:
    chunk, header, top = spec.transport.chunk, spec.transport.header, network.graph.real_tiers
    rtt_ns = Pipe(network, chunk + header, top, 1).round_trip_ps // PS_PER_NS
    return Scale(network.host_rate, rtt_ns, chunk, header, str(spec.topology.queue))


def fit_defaults(
    spec: keys.Fabric,
    network: Network,
    traffic: Tasks | Traffic,
    router: Router,
    of_control: Mapping[str, Any],
) -> tuple[keys.Fabric, frozenset[str]]:
    """Fills the keys that the scenario leaves out. Also returns the paths of those that moved."""
    graph = network.graph
    # Seed 0 stands for drawn traffic, so that a default is the same whichever seeds are run.
    flows = traffic if isinstance(traffic, Tasks) else traffic.flows(0)
    if flows is not traffic or flows.bundles:
        first, hosts, servers = network.hosts[0], network.hosts, network.servers
        far = np.append(hosts[~servers.together(first, hosts)], hosts[-1])
        turn = int(np.max(graph.turning_tier(servers.nic(first, far), far)))
    else:
        turn = max(1, *(int(network.turning_tier(x.src, x.dst).max()) for _, x in flows.pieces()))
    transport, wire_bytes = spec.transport, spec.transport.chunk + spec.transport.header
    # A buffer is the same under every router, so that routers are compared on one network.
    route, path = (Pipe(network, wire_bytes, turn, routes) for routes in (1, router.routes_at_once))

    def filling(path: Pipe, usual: int, chunk: int) -> int:
        if usual >= chunk and path.share(usual // transport.chunk) >= _ENOUGH:
            return usual
        return min(path.chunks, keys.MAX_ECN_CHUNKS, keys.MAX_BYTES // chunk) * transport.chunk

    buffer = max(filling(route, spec.topology.buffer, wire_bytes), wire_bytes)
    # News is never faster than the links that it crosses.
    least = {
        "telemetry_delay": int(network.propagation_ns.max()),
        "cooldown": 2 * path.delay_ns,
        "detection_delay": path.delay_ns,
    }
    times = {key: max(getattr(spec.routing, key), ns) for key, ns in least.items()}
    if network.host_rate > _USUAL_RATE:
        longest = int(flows.size.max()) / transport.chunk * route.wire_ps / PS_PER_NS
        times["telemetry_interval"] = _interval(spec.routing, network, longest)
    fitting = {
        "transport.window": filling(path, transport.window, transport.chunk),
        "topology.buffer": buffer,
        **{f"routing.{key}": ns for key, ns in times.items()},
        **of_control,
    }
    if not (network.buffers == UNSIZED).any():
        del fitting["topology.buffer"]
    if spec.topology.queue == "pfc":
        fitting["topology.shared_buffer"] = usual_memory(spec, network)
    filled = spec
    for key, value in fitting.items():
        filled = unless_given(filled, key, value)
    moved = (key for key in fitting if attrgetter(key)(filled) != attrgetter(key)(spec))
    return filled, frozenset(moved)


def unless_given(section: Schema, path: str, value: Any) -> Schema:
    """The section with that value at a dotted path, if it has none of its own there."""
    key, _, rest = path.partition(".")
    old = getattr(section, key)
    if rest:
        value = unless_given(old, rest, value)
    elif key in section.model_fields_set and old is not None:
        return section
    return section if value == old else section.model_copy(update={key: value})


def _interval(routing: keys.Routing, network: Network, sending_ns: float) -> int:
    """The interval shrinks with the rate only where it must, since short samples are noisy."""
    interval = routing.telemetry_interval
    if sending_ns >= interval + routing.telemetry_delay + routing.processing_delay:
        return interval
    return max(interval * _USUAL_RATE // network.host_rate, network.tick_ns)
