"""Calls a router or a control that the replay has no version of, through its own JAX methods.

Each method is compiled once, for one flow on the CPU. It is given the flow's routes as small
tables, which the replay works out in plain Python.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.packet.replay.policies import Ack, Flow, PlainControl, PlainRouter
from gpuvec.fabric.packet.replay.routes import FIRST_DETOUR, UPPER_CHOICE, UPPER_DETOUR
from gpuvec.fabric.policies import base
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.policy import Policy, Structure, split
from gpuvec.runtime.draws import mix
from gpuvec.runtime.policies import as_array, as_state, call

_TRACED = [field.name for field in fields(base.Flow) if field.name != "tick_ns"]
_numbers_of = attrgetter(*_TRACED)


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
        with jax.enable_x64(True), jax.default_device(self._device):
            return compiled(self._parameters, np.array(_numbers_of(flow), np.int64), tables, *rest)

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


def _tabulate(flow: Flow) -> _Tables:
    routes, telemetry = flow.routes, flow.routes.finder.telemetry
    sample = telemetry.visible(flow.tick) if telemetry else None
    if routes.tabulated is None or routes.tabulated[0] != sample:
        live = np.reshape(routes.live, routes.finder.fanouts)
        scores = telemetry and np.array([routes.score(r, flow.tick) for r in range(live.size)])
        routes.tabulated = sample, _Tables(np.array(routes.finder.widths), live, scores)
    tables: _Tables = routes.tabulated[1]
    return tables


@lru_cache(maxsize=64)
def _compile(structure: Structure, method: str, tick_ns: int) -> Callable[..., Any]:
    def run(parameters: Any, numbers: Array, tables: _Tables | None, *rest: Any) -> Any:
        policy = structure.bind(parameters)
        flow = base.Flow(**dict(zip(_TRACED, numbers, strict=True)), tick_ns=tick_ns)
        routes = [] if tables is None else [_routes(policy, tables)]
        result = call(policy, method, flow, *routes, *rest)
        if method == "window":
            return as_array(policy, method, result, "a whole number of chunks").astype(jnp.int64)
        if method == "route":
            pair = result if isinstance(result, tuple) and len(result) == 2 else (result, result)
            wanted = "an integer, or a pair of integers (route, tag)"
            return jnp.stack([as_array(policy, method, x, wanted).astype(jnp.int64) for x in pair])
        return as_state(policy, method, result, *rest[:1])

    return jax.jit(run)


def _routes(policy: Policy, tables: _Tables) -> base.Routes:
    def look_up(table: Array | None, route: Any) -> Array:
        if table is None:
            raise InputError(f"{policy.name} calls routes.score; set `telemetry = True` in it")
        return table[jnp.clip(jnp.asarray(route).astype(jnp.int64), 0, len(table) - 1)]

    return base.Routes(
        count=tables.live.size,
        pick=lambda u: jnp.vectorize(partial(_pick, tables))(jnp.asarray(u).astype(jnp.uint32)),
        is_live=partial(look_up, tables.live.ravel()),
        score=partial(look_up, tables.scores),
    )


def _pick(tables: _Tables, u: Array) -> Array:
    """`Routes.pick` for a traced draw."""
    route, live = jnp.zeros((), jnp.int64), tables.live
    for tier, fanout in enumerate(tables.live.shape):
        ways = live.reshape(fanout, -1).any(axis=1)
        sums = jnp.cumsum(jnp.where(ways, 1 if tier else tables.widths, 0))
        if tier:
            choice = jnp.int64(mix(u + UPPER_CHOICE)) * fanout >> 32
            point = jnp.int64(mix(u + UPPER_DETOUR)) * sums[-1] >> 32
        else:
            choice = jnp.sum(jnp.cumsum(tables.widths) <= jnp.int64(u))
            point = jnp.int64(mix(u + FIRST_DETOUR) >> 1) * sums[-1] >> 31
        choice = jnp.where(ways[choice] | ~ways.any(), choice, jnp.sum(sums <= point))
        route, live = route * fanout + choice, live[choice]
    return route
