"""`jnp` for policies, which are imported to check a scenario, long before JAX is needed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["jnp"]

if TYPE_CHECKING:
    import jax.numpy as jnp
else:

    class _Deferred:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):  # tools that inspect a module's members ask for these
                raise AttributeError(name)
            return getattr(import_module("jax.numpy"), name)

    jnp = _Deferred()
