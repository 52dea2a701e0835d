"""DCTCP (RFC 8257): the window falls in proportion to the share of chunks that switches mark."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from gpuvec.fabric.policies.base import Control, Feedback, Flow, fixed
from gpuvec.inputs.schema import Number, Share
from gpuvec.runtime.deferred import jnp

_BITS = 16  # binary places of cwnd, alpha and the gain
_ONE = 1 << _BITS


class Sender(NamedTuple):
    """All but the first two count chunks."""

    cwnd: Any
    alpha: Any
    acked: Any = 0
    marked: Any = 0
    observing: Any = 0  # until this window of data has been observed
    waiting: Any = 0  # until the window may be cut again


class Ecn(Control):
    name = "ecn"
    subsection = "ecn"
    marks = True

    gain: Annotated[Number, Field(ge=0.0001, le=1)] = 1 / 16
    first_alpha: Share = 1.0

    def init(self, flow: Flow) -> Sender:
        return Sender(cwnd=flow.max_window << _BITS, alpha=fixed(self.first_alpha, _BITS))

    def update(self, flow: Flow, state: Sender, feedback: Feedback) -> Sender:
        acks, marks, drops = feedback
        settled, acked, marked = acks + drops, state.acked + acks, state.marked + marks
        observed = state.observing < settled
        gain = fixed(self.gain, _BITS)
        share = (marked << _BITS) // jnp.maximum(acked, 1)
        averaged = (_ONE - gain) * state.alpha + gain * share >> _BITS
        alpha = jnp.where(observed & (acked > 0), averaged, state.alpha)

        cuts = (state.waiting < settled) & (marks + drops > 0)
        less = state.cwnd - jnp.where(drops > 0, state.cwnd >> 1, state.cwnd * alpha >> _BITS + 1)
        more = state.cwnd + (acks - marks << 2 * _BITS) // state.cwnd
        return Sender(
            cwnd=jnp.clip(jnp.where(cuts, less, more), _ONE, flow.max_window << _BITS),
            alpha=alpha,
            acked=jnp.where(observed, 0, acked),
            marked=jnp.where(observed, 0, marked),
            observing=jnp.where(observed, flow.in_flight, state.observing - settled),
            waiting=jnp.where(cuts, flow.in_flight, state.waiting - settled),
        )

    def window(self, flow: Flow, state: Sender) -> Any:
        return state.cwnd >> _BITS
