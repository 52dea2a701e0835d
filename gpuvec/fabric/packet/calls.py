"""Calls a router's or a control's JAX methods for one flow, and checks what they give back."""

from collections.abc import Callable
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.policies.base import Ack, Feedback, Flow, Routes
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.policy import Policy, Structure
from gpuvec.runtime.plain import is_plain, without_scatters
from gpuvec.runtime.policies import as_array, as_state, call

FLOW_NUMBERS = [field.name for field in fields(Flow) if field.name != "tick_ns"]
LookUp = Callable[[Array], Array]
_UNITS = {"window": "chunks", "pace": "bits a second"}


def ask(policy: Policy, method: str, *arguments: Any, like: Any = ...) -> Any:
    """A window, a rate, a pair (route, tag), or a state, which must be `like` any last one."""
    result = call(policy, method, *arguments)
    if unit := _UNITS.get(method):
        return as_array(policy, method, result, f"a whole number of {unit}").astype(jnp.int64)
    if method == "route":
        pair = result if isinstance(result, tuple) and len(result) == 2 else (result, result)
        wanted = "an integer, or a pair of integers (route, tag)"
        return tuple(as_array(policy, method, x, wanted).astype(jnp.int64) for x in pair)
    return as_state(policy, method, result, like)


def offer_routes(
    router: Policy, count: int, pick: LookUp, is_live: LookUp, score: LookUp | None
) -> Routes:
    """Of functions that need a uint32 draw or an int32 route, ones that take any integer."""

    def whole(number: Any) -> Array:
        if jnp.issubdtype(jnp.result_type(number), jnp.floating):
            raise TypeError("a route or a draw is an integer, and this is a float; use // for /")
        return jnp.asarray(number).astype(jnp.int64)

    def in_range(route: Any) -> Array:
        return jnp.clip(whole(route), 0, count - 1).astype(jnp.int32)

    def scored(route: Any) -> Array:
        if score is None:
            raise InputError(f"{router.name} calls routes.score; set `telemetry = True` in it")
        return score(in_range(route))

    return Routes(
        count=count,
        pick=lambda draw: pick(whole(draw).astype(jnp.uint32)).astype(jnp.int64),
        is_live=lambda route: is_live(in_range(route)),
        score=scored,
    )


class Needs(NamedTuple):
    """What an engine must keep for a policy."""

    state: Any  # the shape and dtype of each array
    sent_bytes: bool  # whether it reads `flow.sent_bytes`
    plain: bool  # whether it can be part of one kernel, `without_scatters`

    @property
    def words(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.state))


@lru_cache(maxsize=64)
def inspect(structure: Structure, route_count: int, tick_ns: int) -> Needs:
    """Traces each method with no values, so that a policy's faults show before any compiling."""

    def rehearse(
        sent_bytes: Array, marked: Array, marks: Array, number: Array, parameters: Any
    ) -> Any:
        policy, numbers = structure.bind(parameters), dict.fromkeys(FLOW_NUMBERS, number)
        flow = Flow(**numbers | {"sent_bytes": sent_bytes}, tick_ns=tick_ns)
        routes, feedback, last = [], [Feedback(number, marks, number)], ["window", "pace"]
        if policy.role == "router":
            score = (lambda route: route.astype(jnp.int64)) if policy.telemetry else None
            routes = [offer_routes(policy, route_count, lambda x: x, lambda x: x > 0, score)]
            feedback, last = [], ["route"]
        state, ack = ask(policy, "init", flow, *routes), Ack(number, marked, *[number] * 3)
        state = ask(policy, "on_ack", flow, state, ack, like=state)
        state = ask(policy, "update", flow, *routes, state, *feedback, like=state)
        return state, [ask(policy, method, flow, *routes, state) for method in last]

    if getattr(structure.cls, "per_connection", False) and structure.overrides("on_ack"):
        raise InputError(
            f"{structure.cls.name}.on_ack: the flows of a connection can hear at once, so a "
            "control with `per_connection` is told by `update` alone; use that"
        )
    with jax.enable_x64(True):
        number = jax.ShapeDtypeStruct((), jnp.int64)
        parameters = {key: jax.ShapeDtypeStruct(*kind) for key, *kind in structure.traced}
        arguments = number, jax.ShapeDtypeStruct((), bool), number, number, parameters
        traced, (state, _) = jax.make_jaxpr(rehearse, return_shape=True)(*arguments)
        rewritten = jax.make_jaxpr(partial(without_scatters, rehearse))
        plain = is_plain(traced) or is_plain(rewritten(*arguments))
    read = [*traced.jaxpr.outvars, *(x for equation in traced.eqns for x in equation.invars)]
    sent_bytes, *marks = (any(x is given for x in read) for given in traced.jaxpr.invars[:3])
    if any(marks) and not (policy := structure.bind(parameters)).marks:
        raise InputError(f"{policy.name} reads marks; set `marks = True` in it, or none are made")
    return Needs(state, sent_bytes, plain)
