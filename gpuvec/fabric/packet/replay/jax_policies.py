"""Calls a router or a control that the replay has no version of, through its own JAX methods.

Each method is compiled once, for one flow on the CPU. It is given the flow's routes as small
tables, which the replay works out in plain Python.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.model.purposes import DETOURS, NEXT_CHOICE
from gpuvec.fabric.packet.calls import FLOW_NUMBERS, ask, offer_routes
from gpuvec.fabric.packet.replay.policies import Ack, Flow, PlainControl, PlainRouter
from gpuvec.fabric.policies import base
from gpuvec.inputs.policy import Policy, Structure, split
from gpuvec.runtime.draws import mix


class _Tables(NamedTuple):
    widths: Any  # [choice at the lowest tier]
    live: Any  # [choice at each tier]
    scores: Any  # [route], or None without telemetry


class _Wrapper:
    def __init__(self, policy: Policy) -> None:
        self._structure, self._parameters = split(policy)
        self._device = None
        with suppress(RuntimeError):  # JAX_PLATFORMS can leave the CPU out
            self._device = jax.devices("cpu")[0]

    def _call(self, method: str, flow: Flow, tables: _Tables | None, *rest: Any) -> Any:
        compiled = _compile(self._structure, method, flow.tick_ns)
        numbers = np.array([getattr(flow, name) for name in FLOW_NUMBERS], np.int64)
        with jax.enable_x64(True), jax.default_device(self._device):
            return compiled(self._parameters, numbers, tables, *rest)

    def on_ack(self, flow: Flow, state: Any, ack: Ack) -> Any:
        return self._call("on_ack", flow, None, state, base.Ack._make(map(np.asarray, ack)))


class JaxRouter(_Wrapper, PlainRouter):
    def init(self, flow: Flow) -> Any:
        return self._call("init", flow, _tabulate(flow))

    def update(self, flow: Flow, state: Any) -> Any:
        return self._call("update", flow, _tabulate(flow), state)

    def route(self, flow: Flow, state: Any) -> tuple[int, int]:
        route, tag = np.asarray(self._call("route", flow, _tabulate(flow), state)).tolist()
        return route, tag


class JaxControl(_Wrapper, PlainControl):
    settled = False

    def init(self, flow: Flow) -> Any:
        return self._call("init", flow, None)

    def update(self, flow: Flow, state: Any, *feedback: int) -> Any:
        return self._call("update", flow, None, state, base.Feedback._make(np.array(feedback)))

    def window(self, flow: Flow, state: Any) -> int:
        return int(np.asarray(self._call("window", flow, None, state)))

    def pace(self, flow: Flow, state: Any) -> int:
        return int(np.asarray(self._call("pace", flow, None, state)))


def _tabulate(flow: Flow) -> _Tables:
    routes, telemetry = flow.routes, flow.routes.finder.telemetry
    sample = telemetry.visible(flow.tick) if telemetry else None
    if routes.tabulated is None or routes.tabulated[0] != sample:
        live = np.reshape(routes.live, routes.finder.fanouts)
        scores = telemetry and np.array([routes.score(r, flow.tick) for r in range(live.size)])
        routes.tabulated = sample, _Tables(np.array(routes.finder.widths), live, scores)
    return routes.tabulated[1]


@lru_cache(maxsize=64)
def _compile(structure: Structure, method: str, tick_ns: int) -> Callable[..., Any]:
    def run(parameters: Any, numbers: Array, tables: _Tables | None, *rest: Any) -> Any:
        policy = structure.bind(parameters)
        flow = base.Flow(**dict(zip(FLOW_NUMBERS, numbers, strict=True)), tick_ns=tick_ns)
        routes = []
        if tables is not None:
            pick, live = jnp.vectorize(partial(_pick, tables)), tables.live.ravel()
            score = None if tables.scores is None else tables.scores.take
            routes.append(offer_routes(policy, live.size, pick, live.take, score))
        result = ask(policy, method, flow, *routes, *rest, like=rest[0] if rest else ...)
        return jnp.stack(result) if method == "route" else result

    return jax.jit(run)


def _pick(tables: _Tables, u: Array) -> Array:
    """`Routes.pick` for a traced draw."""
    route, live = jnp.zeros((), jnp.int64), tables.live
    for tier, fanout in enumerate(tables.live.shape, 1):
        ways, again = live.reshape(fanout, -1).any(axis=1), jnp.int64(mix(u + DETOURS[tier]))
        sums = jnp.cumsum(jnp.where(ways, tables.widths if tier == 1 else 1, 0))
        if tier == 1:
            choice = jnp.sum(jnp.cumsum(tables.widths) <= jnp.int64(u))
            point = (again >> 1) * sums[-1] >> 31
        else:
            choice, point = jnp.int64(mix(u + NEXT_CHOICE)) * fanout >> 32, again * sums[-1] >> 32
        choice = jnp.where(ways[choice] | ~ways.any(), choice, jnp.sum(sums <= point))
        route, live = route * fanout + choice, live[choice]
    return route
