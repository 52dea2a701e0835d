"""Calls a policy's methods while a program is traced, and refuses what they should not give."""

import inspect
import traceback
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.policy import Policy

_ARRAY = (Array, np.ndarray, np.number, np.bool_, int, float)
_KINDS = {"b": "true or false", "i": "an integer", "u": "an integer", "f": "a float"}


def call(policy: Policy, method: str, *arguments: Any) -> Any:
    """The method's result. What it raises becomes an `InputError` that names its line."""
    try:
        # A user's arithmetic need not be as strict about types as the engines' own.
        with jax.numpy_dtype_promotion("standard"):
            return getattr(policy, method)(*arguments)
    except InputError:
        raise
    except Exception as error:
        file = inspect.unwrap(getattr(policy, method)).__code__.co_filename
        lines = [
            at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == file
        ]
        where = f"{file}, line {lines[-1]}" if lines else file
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            problem = (
                "it uses a traced array as a Python or NumPy value; write jnp.where in place of "
                "`if`, & and | in place of `and` and `or`, and jnp in place of np, or declare "
                "the parameter Static"
            )
        else:
            problem = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise InputError(f"{where}: {policy.name}.{method}: {problem}") from error


def wrong_result(policy: Policy, method: str, got: str, wanted: str) -> InputError:
    return InputError(f"{policy.name}.{method} returned {got}; it must return {wanted}")


def as_array(
    policy: Policy, method: str, value: Any, wanted: str, kinds: str = "iu", shape: Any = ()
) -> Array:
    """A result that must be an array of that shape, and of one of those kinds of NumPy dtype."""
    if not isinstance(value, _ARRAY):
        raise wrong_result(policy, method, quote(value) if value is None else _type(value), wanted)
    if (array := jnp.asarray(value)).shape != shape:
        raise wrong_result(policy, method, f"an array of shape {array.shape}", wanted)
    if _kind(array) not in kinds:
        raise wrong_result(policy, method, _KINDS.get(_kind(array), str(array.dtype)), wanted)
    return array


def as_state(policy: Policy, method: str, state: Any, like: Any = ...) -> Any:
    """A state as a tree of arrays. With `like`, it must have the same structure and shapes."""
    for leaf in jax.tree.leaves(state):
        if not isinstance(leaf, _ARRAY):
            wanted = "numbers or arrays, alone or in tuples and dicts"
            raise wrong_result(policy, method, f"a state that holds {_type(leaf)}", wanted)
    if like is ...:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state)
    if len({jax.tree.structure(state), jax.tree.structure(like)}) > 1:
        got = "nothing" if state is None else f"a state like {_outline(state)}"
        raise wrong_result(policy, method, got, f"a state like that of init, {_outline(like)}")

    def conform(path: Any, new: Any, old: Array) -> Array:
        field = f"state{jax.tree_util.keystr(path)}"
        kinds = {"b": "b", "f": "iuf"}.get(_kind(old), "iu")
        wanted = f"{field} as init does: {old.dtype}, of shape {old.shape}"
        return as_array(policy, method, new, wanted, kinds, old.shape).astype(old.dtype)

    return jax.tree.map_with_path(conform, state, like)


def _kind(array: Array) -> str:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        raise InputError("a policy cannot keep or return a JAX key; use a flow's or a job's `draw`")
    return "f" if jnp.issubdtype(array.dtype, jnp.floating) else array.dtype.kind


def _type(value: Any) -> str:
    return f"a {type(value).__name__}"


def _outline(state: Any) -> str:
    return repr(jax.tree.map(lambda x: jnp.asarray(x).dtype.name, state)).replace("'", "")
