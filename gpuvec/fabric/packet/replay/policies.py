"""The interface of `fabric/policies/base.py` in plain Python, for the replay's own versions.

A built-in policy's is the class `Twin` in the file of its name, under `routers/` or `controls/`.
"""

from importlib import import_module
from typing import Any, NamedTuple

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.routes import RouteFinder
from gpuvec.inputs.policy import Policy
from gpuvec.runtime.draws import draw


class Flow:
    """What a policy sees of a flow: the fields of the interface's `Flow`, and its routes."""

    def __init__(self, scenario: Scenario, seed: int, number: int, finder: RouteFinder) -> None:
        table, transport = scenario.tasks, scenario.transport
        self.number = number
        self.connection = int(table.connection[number])
        self.key = int(table.hash_key[number])
        self.dst = int(table.dst[number])
        self.src: int = scenario.network.servers.nic(int(table.src[number]), self.dst)
        self.size = int(table.size[number])
        self.chunk = transport.chunk
        self.header = transport.header
        self.line_rate = int(scenario.network.rates[self.src])
        self.longest_rtt_ns = scenario.longest_rtt_ns
        self.max_window = transport.window // transport.chunk
        # Routes may differ in rate, but not in delay.
        self.path_ns = sum(link.delay_ns for link in finder.path(self.src, self.dst, 0))
        self.sent = self.in_flight = self.sent_bytes = self.tick = 0
        self.seed = seed
        self.tick_ns = scenario.network.tick_ns
        self.routes = finder.between(self.src, self.dst)

    def ticks(self, ns: int) -> int:
        return -(-ns // self.tick_ns)

    def draw(self, purpose: int, entity: int = 0, index: int = 0) -> int:
        return int(draw(self.seed, purpose, entity, index))


class Ack(NamedTuple):
    tag: int
    marked: bool
    sent_ns: int
    arrived_ns: int
    left_ns: int


class PlainPolicy:
    def __init__(self, policy: Any) -> None:
        self.policy = policy  # which holds the parameters

    def init(self, flow: Flow) -> Any:
        return None

    def on_ack(self, flow: Flow, state: Any, ack: Ack) -> Any:
        return state


class PlainRouter(PlainPolicy):
    """Its methods leave a state as it is, since the one before is needed to count changes."""

    def update(self, flow: Flow, state: Any) -> Any:
        return state

    def is_settled(self, flow: Flow, state: Any) -> bool:
        """True if `update` would change nothing until the flow sends, hears or meets a fault.

        It only saves time: without it, the flow is visited at every boundary.
        """
        return False

    def route(self, flow: Flow, state: Any) -> tuple[int, int] | int:
        raise NotImplementedError


class PlainControl(PlainPolicy):
    settled = True  # whether only feedback changes the window, which else is asked every tick

    def update(self, flow: Flow, state: Any, acks: int, marks: int, drops: int) -> Any:
        return state

    def window(self, flow: Flow, state: Any) -> int:
        raise NotImplementedError

    def pace(self, flow: Flow, state: Any) -> int:
        return flow.line_rate


def in_plain_python(policy: Policy) -> Any:
    """The replay's own version of a built-in policy, or else a wrapper that calls it as it is."""
    if not policy.is_built_in:
        module, name = "jax_policies", f"Jax{policy.role.title()}"
    else:
        module, name = f"{policy.role}s.{policy.name}", "Twin"
    return getattr(import_module(f"{__package__}.{module}"), name)(policy)
