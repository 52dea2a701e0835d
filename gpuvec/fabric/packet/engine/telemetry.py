"""Samples of the links between switches, scored now and seen later."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.model.scenario import ONE
from gpuvec.fabric.packet.engine import links
from gpuvec.fabric.packet.engine.params import Params, Sampling, sampled_links
from gpuvec.fabric.packet.engine.routes import Ends
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State, Telemetry
from gpuvec.runtime.arrays import quotient, remainder, set_rows, take

_MOST_LATENCY = 2**24


def no_samples(shape: Shape) -> Telemetry:
    size = sampled_links(shape.graph).shape
    scores, sampled = (jnp.zeros((rows, *size), jnp.int64) for rows in (shape.samples, 3))
    return Telemetry(scores, sampled, quiet=jnp.int64(0))


def _link_scores(shape: Shape, rules: Sampling, backlog_ps: Array, activity: Array) -> Array:
    """[direction, cable], from the time busy, the drops and the arrivals of an interval."""
    busy_ps, drops, arrivals = activity
    latency = lax.div(ONE * (backlog_ps + rules.idle_ps), rules.least_idle_ps)
    terms = (
        lax.div(ONE * backlog_ps, rules.capacity_ps),
        lax.div(ONE * busy_ps, rules.interval * shape.tick_ps),
        lax.div(ONE * drops, jnp.maximum(arrivals, 1)),
        jnp.minimum(latency, _MOST_LATENCY),
    )
    *weights, length = rules.weights
    score: Array = sum((w * term for w, term in zip(weights, terms, strict=True)), ONE * length)
    return score


def sample_links(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    """Scores the links at each boundary that is a multiple of the interval."""
    if (telemetry := state.telemetry) is None or (rules := params.sampling) is None:
        return state, None

    def both_ways(column: Array) -> Array:
        return take(column, jnp.asarray(sampled_links(shape.graph), jnp.int32)).astype(jnp.int64)

    ports = state.ports
    unsent = both_ways(ports.free_ps)
    backlog = both_ways(links.backlog_ps(params, state)) if shape.pfc else unsent
    dropped = both_ways(ports.dropped if ports.trimmed is None else ports.dropped + ports.trimmed)
    totals = jnp.stack(
        [both_ways(ports.work_ps) - unsent, dropped, dropped + both_ways(ports.accepted)]
    )
    sample = lax.div(state.tick, rules.interval)
    due = sample * rules.interval == state.tick
    scores = _link_scores(shape, rules, backlog, totals - telemetry.sampled)
    telemetry = telemetry._replace(
        scores=set_rows(telemetry.scores, remainder(sample, shape.samples), scores, due),
        sampled=jnp.where(due, totals, telemetry.sampled),
    )
    return state._replace(telemetry=telemetry), None


def scorer(shape: Shape, params: Params, state: State) -> Callable[[Ends, Array], Array] | None:
    """What gives the scores of flows' routes, by the sample that is visible at this boundary."""
    if (telemetry := state.telemetry) is None or (rules := params.sampling) is None:
        return None
    sample = lax.div(jnp.maximum(state.tick - rules.lag, 0), rules.interval)
    cables = telemetry.scores.shape[-1]
    visible = remainder(sample, shape.samples).astype(jnp.int32) * 2 * cables

    def score(ends: Ends, route: Array) -> Array:
        graph, first, total = shape.graph, visible, jnp.zeros((), jnp.int64)
        for tier, ascents in enumerate(graph.ascents[1:], start=1):
            prefix = first + quotient(route, graph.stride(tier))
            near, far = (group * ascents.shape[1] + prefix for group in ends.groups(graph, tier))
            both = take(telemetry.scores, near) + take(telemetry.scores, cables + far)
            total += both if tier == 1 else jnp.where(ends.climb_from(graph, tier), both, 0)
            first += ascents.size
        return total

    return score
