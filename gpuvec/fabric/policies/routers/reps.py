"""REPS: a chunk takes a route that has just come back unmarked, or else draws a fresh one."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from gpuvec.fabric.policies.base import Ack, Flow, Router, Routes
from gpuvec.fabric.policies.routers.spray import SPRAY
from gpuvec.inputs.policy import Static
from gpuvec.inputs.schema import Whole
from gpuvec.runtime.deferred import jnp


class Entropies(NamedTuple):
    """`route` cannot take one out, so those that are left follow from the chunks sent since."""

    newest_first: tuple[Any, ...]  # routes
    flow: Any  # that heard the last acknowledgement
    unused: Any  # then
    sent: Any  # by that flow, then


class Reps(Router):
    name = "reps"
    marks = True

    remembered: Static[Annotated[Whole, Field(ge=1, le=64)]] = 8

    def init(self, flow: Flow, routes: Routes) -> Entropies:
        zero = jnp.int32(0)
        return Entropies((zero,) * self.remembered, flow=zero, unused=zero, sent=zero)

    def _left(self, flow: Flow, state: Entropies) -> Any:
        since = flow.sent.astype(jnp.int32) - jnp.where(flow.number == state.flow, state.sent, 0)
        return jnp.maximum(state.unused - since, 0)

    def on_ack(self, flow: Flow, state: Entropies, ack: Ack) -> Entropies:
        moved_on = ack.tag.astype(jnp.int32), *state.newest_first[:-1]
        pairs = zip(state.newest_first, moved_on, strict=True)
        return Entropies(
            newest_first=tuple(jnp.where(ack.marked, *pair) for pair in pairs),
            flow=flow.number,
            unused=jnp.minimum(self._left(flow, state) + ~ack.marked, self.remembered),
            sent=flow.sent,
        )

    def route(self, flow: Flow, routes: Routes, state: Entropies) -> Any:
        left, oldest = self._left(flow, state), state.newest_first[0]
        for newer, route in enumerate(state.newest_first[1:], start=1):
            oldest = jnp.where(left > newer, route, oldest)
        fresh = routes.pick(flow.draw(SPRAY, flow.number, flow.sent))
        return jnp.where((left > 0) & routes.is_live(oldest), oldest, fresh)
