"""Routers and controls such as a user writes, each of which shows one part of the interface."""

import jax.numpy as jnp

from gpuvec.fabric.parse import parse
from gpuvec.fabric.policies.base import Control, Router
from gpuvec.inputs.policy import with_policy


def under(scenario, *policies):
    document = scenario.document
    for policy in policies:
        document = with_policy(document, policy)
    return parse(document)


class TakeTurns(Router):
    first: int = 0

    def route(self, flow, routes, state):
        return (self.first + flow.sent) % routes.count


class Echo(Router):
    """Tags a chunk with its number, and shows a field of the newest acknowledgement as a route."""

    marks = True
    routes_at_once = 1
    shown: str = "tag"

    def init(self, flow, routes):
        return 0

    def on_ack(self, flow, state, ack):
        return getattr(ack, self.shown).astype(jnp.int64)

    def route(self, flow, routes, state):
        # The flow's chunks all leave before it hears anything, so no chunk takes such a route.
        return state, flow.sent + 100


class Halt(Control):
    """Its window is open until an acknowledgement carries a mark, and then as small as can be."""

    marks = True

    def init(self, flow):
        return False

    def on_ack(self, flow, state, ack):
        return state | ack.marked

    def window(self, flow, state):
        return jnp.where(state, -5, 10**9)


class Ramp(Control):
    every: int = 1

    def window(self, flow, state):
        return 1 + flow.tick // self.every


class Recycling(Router):
    """Reuses the routes of unmarked chunks, as REPS does. Its state has arrays and a float."""

    marks = True
    forget: float = 0.25

    def init(self, flow, routes):
        return {"kept": jnp.full(3, -1, jnp.int32), "at": 0, "marked": 0.0}

    def on_ack(self, flow, state, ack):
        route = jnp.where(ack.marked, -1, ack.tag >> 4).astype(jnp.int32)
        kept = state["kept"].at[state["at"] % 3].set(route)
        marked = jnp.maximum(state["marked"] - self.forget, ack.marked)
        return {"kept": kept, "at": state["at"] + 1 + (ack.tag & 1), "marked": marked}

    def route(self, flow, routes, state):
        kept = state["kept"][flow.sent % 3]
        fresh = routes.pick(flow.draw(40, flow.number, flow.sent + flow.sent_bytes))
        route = jnp.where((kept >= 0) & routes.is_live(kept) & (state["marked"] < 1), kept, fresh)
        return route, route << 4 | flow.sent & 15


class Restless(Router):
    """Has one route at a time. A slow acknowledgement moves it, and so does a much better score."""

    telemetry = True
    routes_at_once = 1

    def init(self, flow, routes):
        return routes.pick(flow.draw(40, flow.key))

    def on_ack(self, flow, state, ack):
        return state + (ack.arrived_ns - ack.sent_ns > 3 * flow.path_ns)

    def update(self, flow, routes, state):
        others = routes.pick(flow.draw(41, flow.connection, 2 * flow.tick + jnp.arange(2)))
        best = others[jnp.argmin(routes.score(others))]
        better = 2 * routes.score(best) < routes.score(state % routes.count)
        return jnp.where(better | ~routes.is_live(state % routes.count), best, state)

    def route(self, flow, routes, state):
        return state % routes.count


class ByDelay(Control):
    """Takes a chunk off its window for each slow acknowledgement, and halves it at a drop."""

    def init(self, flow):
        return flow.max_window

    def on_ack(self, flow, state, ack):
        slow = ack.arrived_ns - ack.sent_ns > 3 * flow.path_ns
        return jnp.clip(state + jnp.where(slow, -1, 1 + ack.tag % 2), 1, flow.max_window)

    def update(self, flow, state, feedback):
        return state >> jnp.minimum(feedback.drops, 1)

    def window(self, flow, state):
        return state + flow.in_flight % 2
