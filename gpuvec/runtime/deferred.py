"""Imports that wait until a name is first used, so that help and input errors come quickly.

Policies take `jnp` from here, since they are imported to check a scenario, before JAX is needed.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["jnp", "on_first_use"]

if TYPE_CHECKING:
    import jax.numpy as jnp
else:

    class _Deferred:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):  # tools that inspect a module's members ask for these
                raise AttributeError(name)
            return getattr(import_module("jax.numpy"), name)

    jnp = _Deferred()


def on_first_use(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Make a package's `__getattr__`. `modules` gives the submodule that holds each name."""

    def attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return attribute
