"""Chooses the htsim program for a scenario, writes its command, and names what that leaves out."""

import math
import shlex
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import ClassVar

import numpy as np

from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.policies.base import Control, Router
from gpuvec.fabric.policies.controls.nscc import Nscc
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.policy import Policy
from gpuvec.inputs.units import counted, show_time

Options = dict[str, object]  # a tuple holds an option's values, where it has not just one

_HEADER = 64
_MOST_CHUNK = 2**16 - 1 - _HEADER
_LARGEST_INT = 2**31 - 1
_MOST_PATHS = 10_000
_MOST_ENTROPIES = 8192  # htsim_uec masks them, so it needs a power of 2
_SPRAY_HASHES = 256  # htsim_ndp keeps several tables of this length for every flow
_UEC_MAX_BDPS = 1.5
_ROCE_PORT_PACKETS = 2000


class Program:
    """One of htsim's programs, with the scenario of one seed that it is to run."""

    name: ClassVar[str]
    repository: ClassVar[str] = "csg-htsim"
    start_unit: ClassVar[str] = "ps"
    start_step_ns: ClassVar[int | None] = 1  # to which it rounds starts down, if it heeds them
    buffers_in_file: ClassVar[bool] = False  # beside a -q other than 0, they are duplicates
    pads: ClassVar[bool] = True  # whether it fills up a flow's last packet
    sprays: ClassVar[bool] = True

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.router, self.transport = scenario, scenario.router, scenario.transport

    def command(self, seed: int, topo: Path, cm: Path) -> str:
        network = self.scenario.network
        options = {
            "-nodes": network.graph.hosts,
            "-topo": topo,
            "-tm": cm,
            "-linkspeed": f"{Decimal(network.host_rate) / 10**6:f}",
            **self._transport_options(),
            **self._routing_options(),
            "-seed": seed & _LARGEST_INT,
            "-end": min(-(-self.scenario.time_limit_ns // 1000), _LARGEST_INT),
        }
        words = [self.name]
        for option, value in options.items():
            words += [option, *map(str, value if isinstance(value, tuple) else [value])]
        return shlex.join(words)

    def caveats(self) -> Iterator[str]:
        """Each key that neither the files nor the command can carry, and what htsim does."""
        scenario, header = self.scenario, self.transport.header
        if scenario.faults:
            yield "faults: these are left out, and htsim will run a healthy network"
        if len(set(scenario.weights)) > 1:
            yield "routing.weights: these are left out, and htsim will use all spines alike"
        if self.router.telemetry:
            yield (
                "routing.policy: htsim's switches choose a flowlet's port by their own queues; "
                f"the keys of {self.router.name} routing are left out"
            )
        yield from self._routing_caveats()
        yield from self._transport_caveats()
        if header != _HEADER:
            yield f"transport.header: {self.name} adds {_HEADER} B, and not {header} B"
        if self.transport.chunk > _MOST_CHUNK:
            yield (
                f"transport.chunk: it overflows {self.repository}'s packet size; "
                f"use {_MOST_CHUNK} B at most"
            )

    def most_ports(self, tier: int) -> int:
        return (96, 64, 64)[tier]

    def _transport_options(self) -> Options:
        raise NotImplementedError

    def _routing_options(self) -> Options:
        raise NotImplementedError

    def _transport_caveats(self) -> Iterator[str]:
        raise NotImplementedError

    def _routing_caveats(self) -> Iterator[str]:
        raise NotImplementedError

    @property
    def _entropies(self) -> int | None:
        """How many hashes a flow takes in turn, or None if each chunk draws its own."""
        if self.router.draws_per == "connection":
            return self.router.routes_at_once
        return getattr(self.router, "entropies", None)

    def _given(self, path: str) -> bool:
        """Whether the scenario gives a key of `transport` that is otherwise None or a default."""
        value = getattr(self.transport, path.removeprefix("transport."))
        return value is not None and path not in self.scenario.moved_defaults

    def _control_left_out(self, instead: str) -> Iterator[str]:
        if not (control := self.scenario.control).fixed_window:
            own_keys = f"transport.{control.subsection}" if control.subsection else "its keys"
            yield f"transport.control: '{control.name}' and {own_keys} are left out; {instead}"

    def _going_back_left_out(self) -> Iterator[str]:
        if self.scenario.goes_back:
            yield (
                f"transport.recovery: 'go_back_n' is left out; {self.name} takes packets in any "
                "order, and resends only the lost ones"
            )

    def _no_such_router(self) -> InputError:
        return InputError(
            f"{self.scenario.document.source}: routing.policy: {self.name} has nothing like the "
            f"router '{self.router.name}'; export the scenario under another router, or under "
            f"the control '{Nscc.name}' without PFC"
        )


class Ndp(Program):
    name = "htsim_ndp"
    buffers_in_file = True

    def _transport_options(self) -> Options:
        chunk = self.transport.chunk
        # A control that paces has no window to speak of, and NDP would send all of it at once.
        window = self.transport.window if self._has_window else self._bdp_bytes
        return {"-mtu": chunk, "-cwnd": max(window // chunk, 1), "-q": 0}

    @property
    def _has_window(self) -> bool:
        return type(self.scenario.control).pace is Control.pace or self._given("transport.window")

    @property
    def _bdp_bytes(self) -> int:
        return self.scenario.longest_rtt_ns * self.scenario.network.host_rate // (8 * 10**9)

    def _routing_options(self) -> Options:
        router = self.router
        if self._entropies:
            return {"-strat": "ecmp_host", "-paths": min(self._entropies, _MOST_PATHS)}
        # rand's packets go from queue to queue, and so never meet a switch's latency.
        if router.draws_per and self.scenario.network.switch_delay_ns.any():
            return {"-strat": "ecmp_host", "-paths": _SPRAY_HASHES}
        if router.draws_per:
            return {"-strat": "rand"}
        if router.in_switches or router.telemetry:
            return _adaptive(router)
        raise self._no_such_router()

    def _routing_caveats(self) -> Iterator[str]:
        if (self._entropies or 0) > _MOST_PATHS:
            yield f"routing.entropies: htsim_ndp gets {_MOST_PATHS}, which is the most it takes"

    def _transport_caveats(self) -> Iterator[str]:
        yield from self._control_left_out("htsim_ndp's receivers pace their senders")
        yield from self._going_back_left_out()
        if self._given("transport.retry_delay"):
            yield "transport.retry_delay: this is left out; htsim_ndp resends a trimmed packet"


class Uec(Program):
    name = "htsim_uec"
    repository = "uet-htsim"
    start_unit = "us"
    start_step_ns = 1000
    pads = False

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self._nscc = Nscc.from_keys(self.transport)
        self._trims = scenario.queue == "trim"
        self._mtu = self.transport.chunk + _HEADER
        self._queues = self._at_switches(scenario.network.buffers) // self._full_size
        self._queue = max(int(self._queues.min()), 1)
        self._marking = [
            np.rint(self._at_switches(by_link) / self._full_size).astype(np.int64)
            for by_link in scenario.ecn_thresholds()
        ]
        # It aborts on a threshold above its queue, and holds their bytes in 32 bits.
        most = min(self._queue, (2**32 - 1) // self._mtu)
        self._ecn = tuple(min(int(by_link.min()), most) for by_link in self._marking)

    def most_ports(self, tier: int) -> int:
        tiers = self.scenario.built_from
        if tier == 0:
            return 96 if tiers[0].ports_down > 96 else 128
        return 128 if len(tiers) == 2 else 64

    def _at_switches(self, by_link: Ints) -> Ints:
        return by_link[self.scenario.network.graph.hosts :]

    @property
    def _full_size(self) -> int:
        return self.transport.chunk + self.transport.header

    @property
    def _window(self) -> int | None:
        """In packets, if it is less than the one that htsim_uec grows to."""
        scenario, packets = self.scenario, self.transport.window // self.transport.chunk
        bdp = scenario.longest_rtt_ns * scenario.network.host_rate / (8 * 10**9 * self._full_size)
        return packets if packets < int(_UEC_MAX_BDPS * bdp) else None

    @property
    def _gate(self) -> int | None:
        """The power of 1/2 that `quick_adapt` is, if it is one."""
        mantissa, exponent = math.frexp(self._nscc.quick_adapt)
        return 1 - exponent if mantissa == 0.5 and exponent > -30 else None

    def _transport_options(self) -> Options:
        target_ns = max(round(self._nscc.target_rtts * self.scenario.longest_rtt_ns), 1)
        options = {
            "-sender_cc_only": (),
            "-sack_threshold": 0,
            "-mtu": self._mtu,
            "-cwnd": self._window,
            "-q": self._queue,
            "-disable_trim": None if self._trims else (),
            "-ecn": self._ecn,
            "-target_q_delay": f"{Decimal(target_ns) / 1000:f}",
            "-qa_gate": self._gate,
        }
        return {option: value for option, value in options.items() if value is not None}

    @property
    def _paths(self) -> int:
        wanted = min(self._entropies or _MOST_ENTROPIES, _MOST_ENTROPIES)
        return 1 << (wanted - 1).bit_length()

    def _routing_options(self) -> Options:
        router = self.router
        if router.in_switches or router.telemetry:
            return _adaptive(router) | {"-load_balancing_algo": "oblivious"}
        if router.draws_per:
            algorithm = "oblivious"
        elif router.marks:
            # Without trimming, reps exits at its first timeout.
            algorithm = "reps" if self._trims else "reps_legacy"
        else:
            raise self._no_such_router()
        return {"-strat": "ecmp_host", "-load_balancing_algo": algorithm, "-paths": self._paths}

    def _routing_caveats(self) -> Iterator[str]:
        router = self.router
        if self._entropies not in (None, self._paths):
            key = "queue_pairs" if router.draws_per == "connection" else "entropies"
            yield (
                f"routing.{key}: htsim_uec takes a power of 2 up to {_MOST_ENTROPIES}, "
                f"so it gets {self._paths}, and not {self._entropies}"
            )
        if router.marks and not self._trims:
            yield (
                "routing.policy: htsim_uec's reps needs trimming, so it gets reps_legacy, "
                "which remembers any number of routes"
            )
        elif router.marks:
            yield from _fixed_at_defaults(router, "routing")

    def _transport_caveats(self) -> Iterator[str]:
        scenario, (low, high) = self.scenario, self._ecn
        queue = counted(self._queue, "packet")
        if self._queues.max() > self._queue:
            yield f"topology.buffer: htsim_uec has one for all ports, and gets the least, {queue}"
        for key, by_link, packets in zip(("low", "high"), self._marking, self._ecn, strict=True):
            if by_link.max() > packets:
                yield (
                    f"transport.ecn.{key}: htsim_uec has one for all ports, within its queue of "
                    f"{queue}, so it marks from {low} to {high}"
                )
        if self.transport.ecn.pmax != 1:
            yield "transport.ecn.pmax: this is left out; htsim_uec's chance of a mark rises to 1"
        carried = {"target_rtts"} if self._gate is None else {"target_rtts", "quick_adapt"}
        yield from _fixed_at_defaults(self._nscc, "transport.nscc", carried)
        if self._window and self._given("transport.window"):
            yield (
                "transport.window: htsim_uec only starts with it, and lets it grow to "
                f"{_UEC_MAX_BDPS} times the bandwidth-delay product"
            )
        yield from self._going_back_left_out()
        timeout_ns = 15_000 + 6 * self._queue * self._mtu * 8 * 10**9 // scenario.network.host_rate
        used = not self._trims or self._given("transport.retry_delay")
        if used and not math.isclose(self.transport.retry_delay or 0, timeout_ns, rel_tol=0.01):
            yield (
                "transport.retry_delay: this is left out; htsim_uec's timeout follows its queue, "
                f"and is {show_time(timeout_ns)}"
            )


class Roce(Program):
    name = "htsim_roce"
    start_step_ns = None
    sprays = False

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        graph, pfc, chunk = scenario.network.graph, scenario.spec.topology.pfc, self.transport.chunk
        # Where one port pauses while the others are empty: use = alpha * (pool - use).
        pause = int(scenario.memory.pool[graph.hosts :].min()) * pfc.alpha / (1 + pfc.alpha)
        # It aborts if a host is resumed within the packet that it was paused in. In that time,
        # one of the host's packets can leave by each port that it sends to.
        leaf, busiest = scenario.built_from[0], int(np.bincount(scenario.tasks.src).max())
        least_gap = 2 + min(busiest, leaf.ports_down + leaf.ports_up)
        gap = max(round(pfc.resume / (1 + pfc.alpha) / chunk), least_gap)
        # With a low threshold of 0 it would never resume.
        self._high = max(round(pause / chunk), least_gap + 1)
        self._low = max(self._high - gap, 1)
        self._port_packets = self._high + -(-int(scenario.memory.needed.max()) // chunk)

    def _transport_options(self) -> Options:
        ports = max(tier.ports_down + tier.ports_up for tier in self.scenario.built_from)
        return {
            "-mtu": self.transport.chunk,
            "-queue_type": "lossless_input",
            # No packet is dropped for it, but each one beyond it prints a line.
            "-q": min(2 * ports * self._port_packets, _LARGEST_INT),
            "-pfc_thresholds": (self._low, self._high),
        }

    def _routing_options(self) -> Options:
        router = self.router
        if router.draws_per == "connection":
            return {"-strat": "ecmp_host", "-paths": 1}
        if router.draws_per:
            return {"-strat": "ecmp_rr"}
        if router.in_switches or router.telemetry:
            return {"-strat": "ecmp_ar"}
        raise self._no_such_router()

    def _routing_caveats(self) -> Iterator[str]:
        router = self.router
        if self.scenario.network.graph.routes > 1:
            yield "seed: htsim_roce seeds its draws again from the clock, so its runs do not repeat"
        if router.draws_per == "connection" and self._entropies != 1:
            yield "routing.queue_pairs: this is left out; htsim_roce gives each flow one route"
        if router.draws_per == "chunk":
            yield (
                f"routing.policy: htsim_roce has no '{router.name}', so its switches take their "
                "ports in turn; it goes back for every packet out of order, and may never finish"
            )
        if router.in_switches:
            yield (
                "routing.policy: htsim_roce's switches choose a port for each flowlet, and not "
                f"for each packet as under '{router.name}'"
            )

    def _transport_caveats(self) -> Iterator[str]:
        scenario, transport = self.scenario, self.transport
        yield (
            "topology.shared_buffer: htsim_roce shares no memory, so this and topology.pfc become "
            f"fixed thresholds, those of a port that fills alone: it pauses above {self._high} "
            f"packets and resumes below {self._low}, and its frames take no time"
        )
        if self._port_packets > _ROCE_PORT_PACKETS:
            yield (
                "topology.shared_buffer: htsim_roce prints 'LOSSLESS not working' for each packet "
                f"beyond {_ROCE_PORT_PACKETS} of one port, though it drops none; use a smaller one"
            )
        if scenario.memory.lacking.any():
            yield "topology.pfc.headroom: it is too little here, but htsim_roce never drops"
        yield from self._control_left_out("htsim_roce always sends at the line rate")
        window_chunks = transport.window // transport.chunk
        if window_chunks < -(-int(scenario.tasks.size.max()) // transport.chunk):
            yield (
                "transport.window: htsim_roce has none; "
                "use one as large as the flows to compare like with like"
            )
        if transport.recovery == "selective" and scenario.reorders:
            yield "transport.recovery: 'selective' is left out; htsim_roce has only go-back-N"
        if self._given("transport.retry_delay"):
            yield "transport.retry_delay: this is left out; htsim_roce has no timeout"


_BY_CONTROL: dict[type[Control], type[Program]] = {Nscc: Uec}


def program_for(scenario: Scenario) -> Program:
    """The nearest one. A scenario is refused if there is none."""
    source, control = scenario.document.source, scenario.control
    for policy in (scenario.router, control):
        if not policy.is_built_in:
            raise InputError(
                f"{source}: htsim has nothing like the {policy.role} '{policy.name}'; "
                f"export the scenario under another {policy.role}"
            )
    own = _BY_CONTROL.get(type(control))
    if own and scenario.queue == "pfc":
        raise InputError(
            f"{source}: no htsim program has both topology.queue 'pfc' and transport.control "
            f"'{control.name}'; change the queue for {own.name}, or the control for {Roce.name}"
        )
    return (own or (Roce if scenario.queue == "pfc" else Ndp))(scenario)


def _adaptive(router: Router) -> Options:
    return {"-strat": "ecmp_ar", "-ar_granularity": "packet" if router.in_switches else "flow"}


def _fixed_at_defaults(
    policy: Policy, section: str, carried: set[str] | None = None
) -> Iterator[str]:
    """For a policy whose defaults are the constants of htsim_uec."""
    for key, field in type(policy).model_fields.items():
        if key not in (carried or ()) and getattr(policy, key) != field.default:
            yield f"{section}.{key}: this is left out; htsim_uec has {field.default:g}"
