"""What a router and a congestion control are given, and what they must give back.

Their methods are pure JAX functions for one flow, and the engine maps them over all flows. A state
is any tree of arrays. Numbers are int64 scalars, unless a comment says otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from gpuvec.inputs.policy import Policy
from gpuvec.runtime.deferred import jnp
from gpuvec.runtime.draws import draw

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike

TAGS = 2**20  # a tag is below this, as every route is
SCORE_UNIT = 2**20  # of `Routes.score`: the score of a term that is at 100%, with a weight of 1


def fixed(number: float, bits: int) -> Array:
    """A parameter as an integer with so many binary places, which every device rounds alike."""
    return jnp.round(number * 2**bits).astype(jnp.int64)


def divide(number: ArrayLike, by: ArrayLike) -> Array:
    """`number // by`, for a quotient from 0 to 2**50. Exact, and several times quicker.

    No processor divides 64-bit integers in vectors. A quotient of floats is at most 1 out.
    """
    number, by = (jnp.asarray(x, jnp.int64) for x in (number, by))
    guess = (number.astype(jnp.float64) / by.astype(jnp.float64)).astype(jnp.int64)
    left = number - guess * by
    return jnp.where(left < 0, guess - 1, jnp.where(left < by, guess, guess + 1))


@dataclass(frozen=True)
class Flow:
    """A flow as its sender knows it at a tick boundary."""

    number: Array
    connection: Array  # flows that share one never overlap, and hand on the router's state
    key: Array  # what ECMP hashes
    src: Array  # host
    dst: Array  # host
    size: Array  # bytes of payload
    chunk: Array  # bytes of payload in a full chunk
    header: Array  # bytes that each chunk adds on the wire
    max_window: Array  # chunks: transport.window
    line_rate: Array  # bits a second, of a host's link
    path_ns: Array  # the delays of its links, one way
    longest_rtt_ns: Array  # of a full chunk on the network's longest path, with no queues
    sent: Array  # chunks, with retries, modulo 2**32
    in_flight: Array  # chunks
    sent_bytes: Array  # of payload, with retries, by this flow and its connection's earlier ones
    seed: Array
    tick: Array  # the boundary's number
    tick_ns: int  # a Python number

    def ticks(self, ns: ArrayLike) -> Array:
        """A time in ticks, rounded up."""
        return (jnp.asarray(ns) + (self.tick_ns - 1)) // self.tick_ns

    def draw(self, purpose: ArrayLike, entity: ArrayLike = 0, index: ArrayLike = 0) -> Array:
        """A uniform integer below 2**32, which depends only on the seed and these numbers."""
        numbers = (jnp.asarray(x).astype(jnp.uint32) for x in (self.seed, purpose, entity, index))
        return jnp.asarray(draw(*numbers), jnp.int64)


@dataclass(frozen=True)
class Routes:
    """A flow's routes, which are numbered from 0. The functions also take arrays."""

    count: int  # a Python number
    pick: Callable[[ArrayLike], Array]  # from a draw to a live route, by routing.weights
    is_live: Callable[[ArrayLike], Array]  # as far as routing has been told of faults
    score: Callable[[ArrayLike], Array]  # by the newest visible telemetry; lower is better


class Feedback(NamedTuple):
    """What a sender has learnt at one boundary, in chunks."""

    acks: Array
    marks: Array  # those of the acknowledgements that carry one
    drops: Array  # trimmed chunks too


class Ack(NamedTuple):
    """One acknowledgement."""

    tag: Array  # that the router gave its chunk
    marked: Array  # bool
    sent_ns: Array  # the boundary at which its chunk was sent
    arrived_ns: Array  # at the sender
    left_ns: Array  # when its chunk began to leave the host, which is within a tick of `sent_ns`


class Scale(NamedTuple):
    """What a control's defaults may follow, in Python numbers."""

    line_rate: int
    longest_rtt_ns: int
    chunk: int
    header: int
    queue: str


class Defaults(NamedTuple):
    """What a control wants where a scenario does not say."""

    keys: Mapping[str, Any] = {}  # by path, in bytes, nanoseconds and bits a second
    marking_ns: tuple[int, int] | None = None  # ECN's thresholds, as the times that they drain in


class Router(Policy):
    """Chooses each chunk's route. Its state belongs to a connection. Only `route` is required."""

    role = "router"
    marks: ClassVar[bool] = False  # whether it needs switches to mark chunks
    telemetry: ClassVar[bool] = False  # whether it calls `Routes.score`
    # The most routes that a flow uses within a tick, or None for any. It sizes the default window.
    # With 1, `route` is asked for each tick's first chunk, and a new answer counts as a change.
    routes_at_once: ClassVar[int | None] = None
    # What a built-in router that follows routing.weights alone draws a route for. The fluid model
    # and the export to htsim ask for this.
    draws_per: ClassVar[Literal["connection", "chunk"] | None] = None
    in_switches: ClassVar[bool] = False  # whether each switch picks a chunk's port up instead

    def init(self, flow: Flow, routes: Routes) -> Any:
        """The state, when a connection's first flow starts."""
        return ()

    def on_ack(self, flow: Flow, state: Any, ack: Ack) -> Any:
        """The state after an acknowledgement. They come in the order of their arrival."""
        return state

    def update(self, flow: Flow, routes: Routes, state: Any) -> Any:
        """The state at each boundary at which the flow has routes to choose from."""
        return state

    def route(self, flow: Flow, routes: Routes, state: Any) -> Any:
        """The route of the chunk that follows `flow.sent` others, or a pair (route, tag).

        The tag, which its acknowledgement echoes, is the route unless one is given.
        """
        raise NotImplementedError("define this method")


class Control(Policy):
    """Sets a flow's window, and perhaps its rate. Only `window` is required."""

    role = "control"
    marks: ClassVar[bool] = False  # whether it needs switches to mark chunks
    fixed_window: ClassVar[bool] = False  # whether its window is always `Flow.max_window`
    # Whether its state belongs to the flows that share a `Flow.key`, and not to one flow.
    per_connection: ClassVar[bool] = False
    usual_queue: ClassVar[str] = "drop"  # the default of topology.queue
    usual_recovery: ClassVar[str] = "selective"  # and of transport.recovery

    def defaults(self, scale: Scale) -> Defaults:
        """Called as the scenario is read, when the parameters are still Python numbers."""
        return Defaults()

    def init(self, flow: Flow) -> Any:
        """The state, when the flow starts."""
        return ()

    def on_ack(self, flow: Flow, state: Any, ack: Ack) -> Any:
        """The state after an acknowledgement. They come in the order of their arrival."""
        return state

    def update(self, flow: Flow, state: Any, feedback: Feedback) -> Any:
        """The state after a boundary's feedback, if there is any, and after `on_ack`."""
        return state

    def window(self, flow: Flow, state: Any) -> Any:
        """How many chunks may be in flight. It is held between 1 and `flow.max_window`."""
        raise NotImplementedError("define this method")

    def pace(self, flow: Flow, state: Any) -> Any:
        """Bits a second, headers included. It is held between 10 Mb/s and `flow.line_rate`."""
        return flow.line_rate
