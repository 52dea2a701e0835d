"""DCQCN: a notification cuts a connection's rate, and timers raise it again.

No timer needs a step of its own: what they have done since the last cut is worked out when asked.
"""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from gpuvec.fabric.policies.base import Control, Defaults, Feedback, Flow, Scale, divide, fixed
from gpuvec.inputs.schema import Number, Whole, rate, time
from gpuvec.runtime.deferred import jnp

_BITS = 30  # binary places of alpha and the gain
_ONE = 1 << _BITS
_SQUARINGS = 18  # after 2**18 periods, even the least gain has left nothing of alpha
_USUAL_RATE = 100 * 10**9  # which the fields' defaults are for
_NO_WINDOW = 2**30  # chunks
Interval = Annotated[int, time("1ns", "1s")]
Step = Annotated[int, rate("1Mbps", "100Tbps")]


class Sender(NamedTuple):
    """Times are boundaries in nanoseconds, and rates are as of the last cut."""

    rate: Any
    target: Any
    alpha: Any = _ONE  # at the start of the period that had the last notification
    first_ns: Any = -1  # the first notification, from which periods are counted
    last_ns: Any = 0
    cut_ns: Any = 0


class Dcqcn(Control):
    name = "dcqcn"
    subsection = "dcqcn"
    marks = True
    per_connection = True
    usual_queue = "pfc"
    usual_recovery = "go_back_n"

    gain: Annotated[Number, Field(ge=0.0001, le=1)] = 1 / 256
    alpha_interval: Interval = Field("1us", validate_default=True)
    decrease_interval: Interval = Field("4us", validate_default=True)
    increase_interval: Interval = Field("300us", validate_default=True)
    recovery_steps: Annotated[Whole, Field(ge=0, le=1000)] = 1
    increase: Step = Field("20Mbps", validate_default=True)
    hyper_increase: Step = Field("200Mbps", validate_default=True)
    min_rate: Annotated[int, rate("10Mbps", "100Tbps")] = Field("1Gbps", validate_default=True)

    def defaults(self, scale: Scale) -> Defaults:
        def scaled(step: int) -> int:
            return max(step * scale.line_rate // _USUAL_RATE, 10**6)

        keys = {
            "transport.window": min(_NO_WINDOW, 2**40 // scale.chunk) * scale.chunk,
            "transport.ecn.pmax": 0.2,
            "transport.dcqcn.increase": scaled(20 * 10**6),
            "transport.dcqcn.hyper_increase": scaled(200 * 10**6),
            "transport.dcqcn.min_rate": min(10**9, max(scale.line_rate // 25, 10**7)),
        }
        return Defaults(keys, marking_ns=(32_000, 128_000))

    def init(self, flow: Flow) -> Sender:
        return Sender(rate=flow.line_rate, target=flow.line_rate)

    def update(self, flow: Flow, state: Sender, feedback: Feedback) -> Sender:
        now = flow.tick * flow.tick_ns
        first_ns = jnp.where(first := state.first_ns < 0, now, state.first_ns)

        def periods(since: Any, interval: int) -> Any:
            return divide(now - first_ns, interval) - divide(
                jnp.maximum(since - first_ns, 0), interval
            )

        passed = jnp.where(first, 0, periods(state.last_ns, self.alpha_interval))
        alpha = jnp.where(passed > 0, self._averaged(state.alpha, passed - 1), state.alpha)
        notified = feedback.marks > 0
        cuts = notified & (first | (periods(state.cut_ns, self.decrease_interval) > 0))
        rate = self.pace(flow, state)
        less = jnp.maximum(rate - (rate * (alpha >> _BITS - 16) >> 17), self.min_rate)
        has_risen = now - state.cut_ns >= self.increase_interval
        return Sender(
            rate=jnp.where(cuts, jnp.minimum(less, rate), state.rate),
            target=jnp.where(cuts & has_risen, rate, state.target),
            alpha=jnp.where(notified, alpha, state.alpha),
            first_ns=jnp.where(notified, first_ns, state.first_ns),
            last_ns=jnp.where(notified, now, state.last_ns),
            cut_ns=jnp.where(cuts, now, state.cut_ns),
        )

    def _averaged(self, alpha: Any, quiet: Any) -> Any:
        """After a period with a notification, and so many with none."""
        gain = fixed(self.gain, _BITS)
        kept = _ONE - gain
        alpha = (kept * alpha >> _BITS) + gain
        for bit in range(_SQUARINGS):
            alpha = jnp.where(quiet >> bit & 1, alpha * kept >> _BITS, alpha)
            kept = kept * kept >> _BITS
        return jnp.where(quiet >> _SQUARINGS, 0, alpha)

    def window(self, flow: Flow, state: Sender) -> Any:
        return flow.max_window

    def pace(self, flow: Flow, state: Sender) -> Any:
        """Each step halves the gap to the target. After the first few, the target rises too."""
        enough = self.recovery_steps + 64 + flow.line_rate // self.hyper_increase
        elapsed = flow.tick * flow.tick_ns - state.cut_ns
        steps = jnp.minimum(divide(elapsed, self.increase_interval), enough)
        additive = jnp.maximum(steps - self.recovery_steps, 0)
        hyper = jnp.maximum(additive - 1, 0)

        def closed(gap: Any, halvings: Any) -> Any:
            return gap - (gap >> jnp.minimum(halvings, 62))

        rise = closed(state.target - state.rate, steps) + closed(self.increase, additive)
        rise += hyper * self.hyper_increase - closed(self.hyper_increase, hyper)
        return jnp.minimum(state.rate + rise, flow.line_rate)
