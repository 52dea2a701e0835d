"""DCTCP: the marks that switches make, and the windows that senders keep."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine.params import Marking, Params
from gpuvec.fabric.packet.engine.state import Lanes, Windows

_BITS = 16  # binary places of cwnd, alpha and the gain
_ONE = 1 << _BITS


def marks(marking: Marking, backlog_ps: Array, luck: Array) -> Array:
    """By the thresholds of each chunk's link. A backlog below 0 counts as none."""
    span, share = marking.span_ps, luck >> _BITS
    above = (span >> _BITS) * share + ((span & _ONE - 1) * share >> _BITS)  # within 64 bits
    return jnp.greater(backlog_ps.astype(jnp.int64), marking.low_ps + above)


def opened(params: Params, like: Array) -> Windows:
    """Of flows that are starting."""
    zeros = jnp.zeros(like.shape, jnp.int64)
    return Windows(zeros + (params.window << _BITS), zeros + _ONE, zeros, zeros, zeros, zeros)


def restart(params: Params, lanes: Lanes, starts: Array) -> Lanes:
    if lanes.windows is None:
        return lanes
    fresh = opened(params, starts)
    windows = jax.tree.map(lambda new, old: jnp.where(starts, new, old), fresh, lanes.windows)
    return lanes._replace(windows=windows)


def window(params: Params, lanes: Lanes) -> Array:
    """Chunks."""
    return jnp.asarray(params.window) if lanes.windows is None else lanes.windows.cwnd >> _BITS


def react(params: Params, lanes: Lanes, acks: Array, marked: Array, drops: Array) -> Lanes:
    """To a boundary's feedback, which `lanes.in_flight` no longer counts."""
    if (old := lanes.windows) is None or params.gain is None:
        return lanes
    settled, acked, all_marked = acks + drops, old.acked + acks, old.marked + marked
    observed = old.observing < settled
    share = lax.div(all_marked << _BITS, jnp.maximum(acked, 1))
    averaged = (_ONE - params.gain) * old.alpha + params.gain * share >> _BITS
    alpha = jnp.where(observed & (acked > 0), averaged, old.alpha)

    cuts = (old.waiting < settled) & (marked + drops > 0)
    less = old.cwnd - jnp.where(drops > 0, old.cwnd >> 1, old.cwnd * alpha >> _BITS + 1)
    more = old.cwnd + lax.div(acks - marked << 2 * _BITS, old.cwnd)
    windows = Windows(
        cwnd=jnp.clip(jnp.where(cuts, less, more), _ONE, params.window << _BITS),
        alpha=alpha,
        acked=jnp.where(observed, 0, acked),
        marked=jnp.where(observed, 0, all_marked),
        observing=jnp.where(observed, lanes.in_flight, old.observing - settled),
        waiting=jnp.where(cuts, lanes.in_flight, old.waiting - settled),
    )
    return lanes._replace(windows=windows)
