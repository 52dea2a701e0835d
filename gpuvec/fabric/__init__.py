"""Congestion and routing in Clos training networks.

These names are the engine for one seed, to put under your own `jit` and `vmap`: see
docs/python.md. They are imported on first use, because they bring JAX with them.
"""

from typing import TYPE_CHECKING

from gpuvec.runtime.deferred import on_first_use

if TYPE_CHECKING:
    from gpuvec.fabric.packet.engine.driver import prepare, prepare_all, row
    from gpuvec.fabric.packet.engine.params import Params
    from gpuvec.fabric.packet.engine.shape import Shape
    from gpuvec.fabric.packet.engine.state import State
    from gpuvec.fabric.packet.engine.step import init, step
    from gpuvec.fabric.packet.engine.summary import done

__all__ = ["Params", "Shape", "State", "done", "init", "prepare", "prepare_all", "row", "step"]
__getattr__ = on_first_use(__name__)
