"""Congestion and routing in Clos training networks.

`prepare`, `init` and `step` are the engine for one seed, to put under your own `jit` and `vmap`.
They are imported on first use, because they bring JAX with them.
"""

from typing import TYPE_CHECKING

from gpuvec.runtime.lazy import on_first_use

if TYPE_CHECKING:
    from gpuvec.fabric.packet.engine.driver import prepare
    from gpuvec.fabric.packet.engine.step import init, step

__all__ = ["init", "prepare", "step"]
__getattr__ = on_first_use(__name__, dict.fromkeys(__all__, "packet.engine.driver"))
