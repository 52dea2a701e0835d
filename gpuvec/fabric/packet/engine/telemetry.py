"""Samples of the links between switches, scored now and seen later."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.model.scenario import ONE
from gpuvec.fabric.packet.engine.params import Adaptive, Params
from gpuvec.fabric.packet.engine.paths import Ends
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Adaptation, State
from gpuvec.runtime.arrays import quotient, remainder, take

_MOST_LATENCY = 2**24


def _link_scores(shape: Shape, rules: Adaptive, backlog_ps: Array, activity: Array) -> Array:
    """[direction, cable], from the time busy, the drops and the arrivals of an interval."""
    busy_ps, drops, arrivals = activity
    terms = (
        lax.div(ONE * backlog_ps, rules.capacity_ps),
        lax.div(ONE * busy_ps, rules.interval * shape.tick_ps),
        lax.div(ONE * drops, jnp.maximum(arrivals, 1)),
        jnp.minimum(
            lax.div(ONE * (backlog_ps + rules.idle_ps), rules.least_idle_ps), _MOST_LATENCY
        ),
    )
    *weights, length = rules.weights
    score: Array = sum((w * term for w, term in zip(weights, terms, strict=True)), ONE * length)
    return score


def sample_links(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    if state.adaptation is None or params.adaptive is None:
        return state, None
    rules, adaptation = params.adaptive, state.adaptation

    def both_ways(column: Array) -> Array:
        return take(column, jnp.asarray(shape.clos.inner_links, jnp.int32)).astype(jnp.int64)

    ports = state.ports
    backlog, dropped = both_ways(ports.free_ps), both_ways(ports.dropped)
    totals = jnp.stack(
        [both_ways(ports.work_ps) - backlog, dropped, dropped + both_ways(ports.accepted)]
    )
    sample = lax.div(state.tick, rules.interval)
    due = sample * rules.interval == state.tick
    row = jnp.where(due, remainder(sample, shape.samples), shape.samples)
    scores = _link_scores(shape, rules, backlog, totals - adaptation.sampled)
    adaptation = adaptation._replace(
        scores=adaptation.scores.at[row].set(scores, mode="drop"),
        sampled=jnp.where(due, totals, adaptation.sampled),
    )
    return state._replace(adaptation=adaptation), None


def route_scorer(
    shape: Shape, rules: Adaptive, tick: Array, adaptation: Adaptation, ends: Ends
) -> Callable[[Array], Array]:
    """By the sample that is visible at that boundary."""
    sample = lax.div(jnp.maximum(tick - rules.lag, 0), rules.interval)
    up, down = adaptation.scores.at[remainder(sample, shape.samples)].get(mode="promise_in_bounds")
    clos, leaves, pods = shape.clos, ends.leaves(shape), ends.pods(shape)

    def score(route: Array) -> Array:
        spine = quotient(route, clos.routes_per_spine)
        near, far = (leaf * clos.spines + spine for leaf in leaves)
        total = take(up, near) + take(down, far)
        if not clos.cores:
            return total
        near, far = (clos.leaves * clos.spines + pod * clos.cores + route for pod in pods)
        return total + jnp.where(pods.src == pods.dst, 0, take(up, near) + take(down, far))

    return score
