"""Flowlet routing: between flowlets, a connection may move to a route that telemetry prefers."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from gpuvec.fabric.policies.base import Flow, Router, Routes, fixed
from gpuvec.fabric.policies.routers.ecmp import HASH
from gpuvec.inputs.policy import Static
from gpuvec.inputs.schema import Share, Whole, size, time
from gpuvec.runtime.deferred import jnp

MOVE, CANDIDATE = 5, 6  # the purposes of its draws; candidate i draws for CANDIDATE + i
_BITS = 10  # binary places of its shares
_ONE = 1 << _BITS


class Choice(NamedTuple):
    route: Any
    cool_at: Any  # the boundary at which its cooldown ends
    flowlet_start: Any  # the bytes that it had sent when this flowlet began


class Adaptive(Router):
    name = "adaptive"
    telemetry = True
    routes_at_once = 1

    flowlet: Annotated[int, size("1B", "1TiB")] = Field("64KiB", validate_default=True)
    cooldown: Annotated[int, time("0", "1h")] = Field("20us", validate_default=True)
    hysteresis: Share = 0.3
    candidates: Static[Annotated[Whole, Field(ge=1, le=16)]] = 2
    move_probability: Share = 0.5

    def init(self, flow: Flow, routes: Routes) -> Choice:
        return Choice(routes.pick(flow.draw(HASH, flow.key)), cool_at=0, flowlet_start=0)

    def update(self, flow: Flow, routes: Routes, state: Choice) -> Choice:
        best = routes.pick(flow.draw(CANDIDATE, flow.connection, flow.tick))
        for number in range(1, self.candidates):
            other = routes.pick(flow.draw(CANDIDATE + number, flow.connection, flow.tick))
            best = jnp.where(routes.score(other) < routes.score(best), other, best)

        flees = ~routes.is_live(state.route)
        between_flowlets = (flow.sent_bytes - state.flowlet_start >= self.flowlet) | flees
        margin = _ONE - fixed(self.hysteresis, _BITS)
        gains = _ONE * routes.score(best) < margin * routes.score(state.route)
        chance = fixed(self.move_probability, _BITS)
        willing = flow.draw(MOVE, flow.connection, flow.tick) >> 22 < chance
        moves = between_flowlets & (flow.tick >= state.cool_at) & gains & willing | flees
        return Choice(
            route=jnp.where(moves, best, state.route),
            cool_at=jnp.where(moves, flow.tick + flow.ticks(self.cooldown), state.cool_at),
            flowlet_start=jnp.where(between_flowlets, flow.sent_bytes, state.flowlet_start),
        )

    def route(self, flow: Flow, routes: Routes, state: Choice) -> Any:
        return state.route
