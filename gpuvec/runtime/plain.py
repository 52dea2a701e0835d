"""Which users' policies can be part of one kernel of a CPU, and a rewrite that lets more be."""

import re
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun, subjaxprs

# The operations that XLA is known to put in one kernel. It aborts on some others, such as a sort.
_PLAIN = re.compile(
    r"add|sub|mul|div|rem|neg|abs|sign|max|min|clamp|and|or|xor|not|eq|ne|[lg][te]|shift_\w+|jit"
    r"|select_n|convert_element_type|broadcast_in_dim|reshape|squeeze|concatenate|stack|unstack"
    r"|iota|slice|dynamic_slice|gather|reduce_(sum|max|min|and|or)|argmin|argmax|cumsum"
    r"|exp|log|sqrt|integer_pow|floor|ceil|round|pad|split|clz|population_count"
)
_OWN = re.compile(
    r"while|scan|cond|platform_index|custom_vmap_call|layout_constraint|dynamic_update_slice"
    r"|reduce|transpose|bitcast_convert_type"
)
_MERGES: dict[str, Callable[[Array, Array], Array]] = {
    "scatter": lambda _, new: new,
    "scatter-add": jnp.add,
    "scatter-max": jnp.maximum,
    "scatter-min": jnp.minimum,
}


def is_plain(jaxpr: ClosedJaxpr, loops: bool = False) -> bool:
    """With `loops`, it may also have what gpuvec's own programs do, and a user's policy may not."""
    names = set(_operations(jaxpr.jaxpr))
    return all(_PLAIN.fullmatch(name) or (loops and _OWN.fullmatch(name)) for name in names)


def _operations(jaxpr: Jaxpr) -> Iterator[str]:
    yield from (equation.primitive.name for equation in jaxpr.eqns)
    for inner in subjaxprs(jaxpr):
        yield from _operations(inner)


def without_scatters(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it with a selection in place of each `x.at[i].set(y)`, of one entry or row.

    Under `vmap` those become scatters, which that kernel cannot hold, and a GPU has to launch.
    """
    traced, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
    equations = [*map(_as_selection, traced.jaxpr.eqns)]
    rewritten = ClosedJaxpr(traced.jaxpr.replace(eqns=equations), traced.consts)
    leaves = jaxpr_as_fun(rewritten)(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(result), leaves)


def _as_selection(equation: JaxprEqn) -> JaxprEqn:
    if (merge := _MERGES.get(equation.primitive.name)) is None:
        return equation
    table, index, value = arrays = [variable.aval for variable in equation.invars]
    axes = equation.params["dimension_numbers"].scatter_dims_to_operand_dims
    rest = tuple(size for axis, size in enumerate(table.shape) if axis not in axes)  # type: ignore[attr-defined]
    clips = equation.params["mode"] == lax.GatherScatterMode.CLIP
    if index.ndim != 1 or value.shape != rest or clips:  # type: ignore[attr-defined]
        return equation

    @jax.jit
    def select(table: Array, index: Array, value: Array) -> Array:
        places = map(partial(lax.broadcasted_iota, index.dtype, table.shape), axes)
        chosen = reduce(jnp.logical_and, map(jnp.equal, places, index), jnp.bool_(True))
        return jnp.where(chosen, merge(table, jnp.expand_dims(value, axes)), table)

    [call] = jax.make_jaxpr(lambda *own: select(*own))(*arrays).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)  # type: ignore[no-any-return]
