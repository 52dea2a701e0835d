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
