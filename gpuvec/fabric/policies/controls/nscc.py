"""NSCC, Ultra Ethernet's control at the sender: marks say whether to act, and delay how much."""

import math
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from gpuvec.fabric.policies.base import Ack, Control, Defaults, Feedback, Flow, Scale, divide, fixed
from gpuvec.inputs.schema import Number, Share
from gpuvec.runtime.deferred import jnp

_BITS = 16  # binary places of the window and the parameters
_ONE = 1 << _BITS
_REFERENCE_NS, _REFERENCE_BYTES = 12_000, 150_000  # the network that the increases are stated for
_QUIET_NS = 1000
_WEIGHT = 819  # of a sample in the average delay: 0.0125
_DELAY_BITS = 8  # binary places of that average
_BATCH = 8  # acknowledgements whose increases are applied together
_LONG = 2**31 - 1  # a streak that no window is as long as
Factor = Annotated[Number, Field(ge=0, le=100)]


class Sender(NamedTuple):
    """As the replay's `Window` describes them. Times are in nanoseconds."""

    cwnd: Any
    base: Any
    adjusted_at: Any
    average: Any = 0
    earned: Any = 0
    unapplied: Any = 0
    streak: Any = 0
    achieved: Any = 0
    ignoring: Any = 0
    period_ends: Any = 0
    cut_at: Any = 0
    congested: Any = False
    late: Any = False
    lost: Any = False


class Nscc(Control):
    name = "nscc"
    subsection = "nscc"
    marks = True
    usual_queue = "trim"

    target_rtts: Annotated[Number, Field(ge=0.01, le=100)] = 0.75
    max_bdps: Annotated[Number, Field(ge=0.1, le=100)] = 1.5
    decrease: Share = 0.8
    fair_increase: Factor = 5.0
    proportional_increase: Factor = 4.0
    fast_increase: Factor = 0.25
    steady_increase: Factor = 0.15
    quick_adapt: Share = 0.125

    def defaults(self, scale: Scale) -> Defaults:
        rtt, wire_bytes = scale.longest_rtt_ns, scale.chunk + scale.header
        bdp = rtt * scale.line_rate / (8 * 10**9 * wire_bytes)
        buffer = math.ceil(bdp) * wire_bytes * (1 if scale.queue == "trim" else 5)
        keys = {
            "topology.buffer": buffer,
            "routing.entropies": 128,
            "transport.window": max(int(self.max_bdps * bdp), 1) * scale.chunk,
            "transport.retry_delay": 15_000 + 6 * buffer * 8 * 10**9 // scale.line_rate,
            "transport.nscc.target_rtts": 0.75 if scale.queue == "trim" else 1.0,
        }
        return Defaults(keys, marking_ns=(rtt // 5, 4 * rtt // 5))

    def init(self, flow: Flow) -> Sender:
        rtt = flow.longest_rtt_ns
        return Sender(self._most(flow, rtt), base=rtt, adjusted_at=flow.tick * flow.tick_ns)

    def _target(self, flow: Flow) -> Any:
        return fixed(self.target_rtts, _BITS) * flow.longest_rtt_ns >> _BITS

    def _most(self, flow: Flow, base: Any) -> Any:
        most = divide(fixed(self.max_bdps, _BITS) * _bdp(flow, base), flow.chunk + flow.header)
        return jnp.clip(most, _ONE, flow.max_window << _BITS)

    def on_ack(self, flow: Flow, state: Sender, ack: Ack) -> Sender:
        rtt, target = ack.arrived_ns - ack.left_ns, self._target(flow)
        base = jnp.minimum(state.base, rtt)
        delay = rtt - base
        above = delay >= target
        # Delay with no mark is another path's queue, or one that is already draining.
        sample = jnp.where(above & ~ack.marked, base >> 2, delay) << _DELAY_BITS

        quiet = ~ack.marked & ~above & (delay < _QUIET_NS)
        fast = quiet & (state.streak + 1 << _BITS > state.cwnd)
        fair = fixed(self.fair_increase, _BITS) * _REFERENCE_NS
        proportional = fixed(self.proportional_increase, _BITS) * (target - delay)
        earns = jnp.where(ack.marked | fast, 0, jnp.where(above, fair, proportional))
        ignored = ack.marked & (state.ignoring > 1)
        return state._replace(
            cwnd=state.cwnd + jnp.where(fast, _scaled(flow, self.fast_increase), 0),
            base=base,
            average=state.average + ((sample - state.average) * _WEIGHT >> _BITS),
            earned=jnp.where(ignored, 0, state.earned + earns),
            streak=jnp.where(fast, _LONG, jnp.where(quiet, state.streak + 1, 0)),
            ignoring=state.ignoring - 1,
            congested=state.congested | ack.marked & above & ~ignored,
            late=delay > 4 * target,
        )

    def update(self, flow: Flow, state: Sender, feedback: Feedback) -> Sender:
        now, target, most = (
            flow.tick * flow.tick_ns,
            self._target(flow),
            self._most(flow, state.base),
        )
        acks, marks, drops = feedback
        ignoring, achieved = state.ignoring - drops, state.achieved + acks
        ignored = (ignoring > 0) & (marks == acks)
        gap = (flow.longest_rtt_ns << _DELAY_BITS) - state.average
        average = state.average + (gap * jnp.minimum(drops * _WEIGHT, _ONE) >> _BITS)
        cwnd = state.cwnd - (jnp.clip(1 - ignoring, 0, drops) << _BITS)

        delay = jnp.maximum(average >> _DELAY_BITS, 1)
        cuts = state.congested & (delay > target) & (now - state.cut_at > state.base)
        excess = fixed(self.decrease, _BITS) * jnp.maximum(delay - target, 0)
        share = jnp.minimum(divide(excess, delay), _ONE >> 1)
        cwnd = jnp.clip(cwnd - jnp.where(cuts, cwnd * share >> _BITS, 0), _ONE, most)

        steady = ~ignored & (acks > 0) & (now - state.adjusted_at > flow.longest_rtt_ns)
        unapplied = jnp.where(ignored, 0, state.unapplied + acks)
        applies = steady | (unapplied > _BATCH)
        scale = _scaled(flow, 1)
        earned = jnp.minimum(divide(state.earned, _REFERENCE_NS), 2**62 // jnp.maximum(scale, 1))
        cwnd += jnp.where(applies, divide(earned * scale, cwnd), 0)
        cwnd += jnp.where(steady, _scaled(flow, self.steady_increase), 0)

        ends, lost = ~ignored & (now > state.period_ends), state.lost | (drops > 0)
        starved = achieved << _BITS < most * fixed(self.quick_adapt, _BITS) >> _BITS
        adapts = ends & (state.period_ends > 0) & (lost | state.late) & starved
        return state._replace(
            cwnd=jnp.clip(jnp.where(adapts, achieved << _BITS, cwnd), _ONE, most),
            adjusted_at=jnp.where(steady, now, state.adjusted_at),
            average=average,
            earned=jnp.where(applies | adapts, 0, state.earned),
            unapplied=jnp.where(applies | adapts, 0, unapplied),
            achieved=jnp.where(ends, 0, achieved),
            ignoring=jnp.where(adapts, flow.in_flight, ignoring),
            period_ends=jnp.where(ends, now + state.base + target, state.period_ends),
            cut_at=jnp.where(cuts, now, state.cut_at),
            congested=False,
            lost=lost & ~adapts,
        )

    def window(self, flow: Flow, state: Sender) -> Any:
        return state.cwnd >> _BITS


def _bdp(flow: Flow, rtt_ns: Any) -> Any:
    """In bytes."""
    return divide(rtt_ns * (flow.line_rate // 10**6), 8000)


def _scaled(flow: Flow, increase: float) -> Any:
    """An increase for the reference network, as one for this."""
    return fixed(increase, _BITS) * _bdp(flow, flow.longest_rtt_ns) // _REFERENCE_BYTES
