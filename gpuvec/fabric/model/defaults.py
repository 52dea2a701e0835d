"""The defaults that follow the network. docs/scenarios.md gives the rules.

The schema's values suit 100 Gb/s and 1 us. Each stays wherever it is enough, so that a scenario
keeps the results that it has under version 1 of the model.
"""

from typing import NamedTuple

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.clos import UNSIZED
from gpuvec.fabric.model.topology import PS_PER_NS, Network
from gpuvec.fabric.model.window import Pipe, pipe
from gpuvec.fabric.policies.base import Router
from gpuvec.fabric.workloads import Traffic

_USUAL_RATE = keys.Topology.model_fields["bandwidth"].default
_ENOUGH = 0.99  # of the line rate
_AT_ONCE = 2**16  # flows, so that a large table is not copied


class Fitted(NamedTuple):
    buffer: int  # for the ports that have none yet
    transport: keys.Transport
    routing: keys.Routing
    moved: frozenset[str]  # the paths of the keys that do not have the schema's default


def fit_defaults(spec: keys.Fabric, network: Network, traffic: Traffic, router: Router) -> Fitted:
    """With a value for each key that the scenario leaves out. None that it gives is changed."""
    graph = network.graph
    if traffic.drawn:
        turn = int(graph.turning_tier(0, graph.hosts - 1))
    else:
        flows = traffic.flows(0)
        parts = (slice(at, at + _AT_ONCE) for at in range(0, len(flows), _AT_ONCE))
        turn = max(int(graph.turning_tier(flows.src[p], flows.dst[p]).max()) for p in parts)
    transport = spec.transport
    # A buffer is the same under every router, so that routers are compared on one network.
    route, path = (
        pipe(network, transport.chunk + transport.header, turn, routes)
        for routes in (1, router.routes_at_once)
    )

    def filling(path: Pipe, usual: int, chunk: int) -> int:
        if usual >= chunk and path.share(usual // transport.chunk) >= _ENOUGH:
            return usual
        return min(path.chunks, keys.MAX_ECN_CHUNKS, keys.MAX_BYTES // chunk) * transport.chunk

    moved = set()
    if "window" not in transport.model_fields_set:
        window = filling(path, transport.window, transport.chunk)
        moved |= {"transport.window"} if window != transport.window else set()
        transport = transport.model_copy(update={"window": window})
    wire_bytes = transport.chunk + transport.header
    buffer = max(filling(route, spec.topology.buffer, wire_bytes), wire_bytes)
    if buffer != spec.topology.buffer and (network.buffers == UNSIZED).any():
        moved.add("topology.buffer")

    times = _slowest_news(spec.routing, network, path.delay_ns)
    if network.host_rate > _USUAL_RATE:
        # Seed 0 stands for drawn traffic, so that a default is the same whichever seeds are run.
        longest = int(traffic.flows(0).size.max()) / transport.chunk * route.wire_ps / PS_PER_NS
        times["telemetry_interval"] = _interval(spec.routing, network, longest)
    times = {
        key: value
        for key, value in times.items()
        if key not in spec.routing.model_fields_set and value != getattr(spec.routing, key)
    }
    moved |= {f"routing.{key}" for key in times}
    return Fitted(buffer, transport, spec.routing.model_copy(update=times), frozenset(moved))


def _slowest_news(usual: keys.Routing, network: Network, path_ns: int) -> dict[str, int]:
    """News is never faster than the links that it crosses."""
    return {
        "telemetry_delay": max(usual.telemetry_delay, int(network.propagation_ns.max())),
        "cooldown": max(usual.cooldown, 2 * path_ns),
        "detection_delay": max(usual.detection_delay, path_ns),
    }


def _interval(routing: keys.Routing, network: Network, sending_ns: float) -> int:
    """It shrinks with the rate only where it must, since short samples are noisy."""
    interval = routing.telemetry_interval
    if sending_ns >= interval + routing.telemetry_delay + routing.processing_delay:
        return interval
    return max(interval * _USUAL_RATE // network.host_rate, network.tick_ns)
