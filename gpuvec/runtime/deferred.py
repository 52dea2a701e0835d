"""Imports that wait until a name is first used, so that help and input errors come quickly.

Code that is imported to check a scenario or a request takes `jax`, `jnp` and `pd` from here.
"""

import ast
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

__all__ = ["jax", "jnp", "on_first_use", "pd"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect a module's members ask for these
            raise AttributeError(name)
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import pandas as pd
else:
    jax, jnp, pd = map(_Deferred, ("jax", "jax.numpy", "pandas"))


def on_first_use(module: str) -> Callable[[str], Any]:
    """Make a module's `__getattr__`, which carries out its imports under `TYPE_CHECKING`."""

    @cache
    def imports() -> list[ast.ImportFrom]:
        body = ast.parse(Path(str(import_module(module).__file__)).read_bytes()).body
        [guard] = (node for node in body if isinstance(node, ast.If))
        return [node for node in guard.body if isinstance(node, ast.ImportFrom)]

    def attribute(name: str) -> Any:
        for node in imports():
            for alias in node.names:
                if name == (alias.asname or alias.name):
                    return getattr(import_module(str(node.module)), alias.name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return attribute
