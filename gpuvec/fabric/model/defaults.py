"""The defaults that follow the network. docs/scenarios.md gives the rules.

The schema's values suit 100 Gb/s and 1 us. Each stays wherever it is enough, so that a scenario
keeps the results that it has under version 1 of the model.
"""

from dataclasses import replace
from typing import NamedTuple

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.network_keys import BUFFERS, UNSIZED
from gpuvec.fabric.model.topology import PS_PER_NS, Network
from gpuvec.fabric.model.window import Pipe, most_tiers, pipe, routes_at_once, tiers_crossed
from gpuvec.fabric.workloads import Traffic

_USUAL_RATE = keys.Topology.model_fields["bandwidth"].default
_ENOUGH = 0.99  # of the line rate
_AT_ONCE = 2**16  # flows, so that a large table is not copied


class Fitted(NamedTuple):
    network: Network
    transport: keys.Transport
    routing: keys.Routing
    moved: frozenset[str]  # the paths of the keys that do not have the schema's default


def fit_defaults(spec: keys.Fabric, network: Network, traffic: Traffic) -> Fitted:
    """With a value for each key that the scenario leaves out. None that it gives is changed."""
    if traffic.drawn:
        tiers = most_tiers(network.clos)
    else:
        flows = traffic.flows(0)
        parts = (slice(at, at + _AT_ONCE) for at in range(0, len(flows), _AT_ONCE))
        tiers = max(
            int(tiers_crossed(network.clos, flows.src[p], flows.dst[p]).max()) for p in parts
        )
    transport = spec.transport
    # A buffer is the same under every router, so that routers are compared on one network.
    route, path = (
        pipe(network, transport.chunk + transport.header, tiers, routes)
        for routes in (1, routes_at_once(network, spec.routing))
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
    if unsized := [name for name in BUFFERS if getattr(network, name) == UNSIZED]:
        buffer = filling(route, spec.topology.buffer, transport.chunk + transport.header)
        buffer = max(buffer, transport.chunk + transport.header)
        moved |= {"topology.buffer"} if buffer != spec.topology.buffer else set()
        network = replace(network, **dict.fromkeys(unsized, buffer))  # type: ignore[arg-type]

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
    return Fitted(network, transport, spec.routing.model_copy(update=times), frozenset(moved))


def _slowest_news(usual: keys.Routing, network: Network, path_ns: int) -> dict[str, int]:
    """News is never faster than the links that it crosses."""
    cables = network.host_delay_ns, network.uplink_delay_ns, network.core_link_delay_ns
    return {
        "telemetry_delay": max(usual.telemetry_delay, *cables[: 3 if network.clos.cores else 2]),
        "cooldown": max(usual.cooldown, 2 * path_ns),
        "detection_delay": max(usual.detection_delay, path_ns),
    }


def _interval(routing: keys.Routing, network: Network, sending_ns: float) -> int:
    """It shrinks with the rate only where it must, since short samples are noisy."""
    interval = routing.telemetry_interval
    if sending_ns >= interval + routing.telemetry_delay + routing.processing_delay:
        return interval
    return max(interval * _USUAL_RATE // network.host_rate, network.tick_ns)
