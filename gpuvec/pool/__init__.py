"""GPU leasing and scheduling across a campus network.

These names are the engine for one seed, to put under your own `jit` and `vmap`: see
docs/python.md. They are imported on first use, because they bring JAX with them.
"""

from typing import TYPE_CHECKING

from gpuvec.runtime.deferred import on_first_use

if TYPE_CHECKING:
    from gpuvec.pool.engine.driver import prepare, prepare_all, row
    from gpuvec.pool.engine.params import Params
    from gpuvec.pool.engine.shape import Shape
    from gpuvec.pool.engine.state import State
    from gpuvec.pool.engine.step import init, step
    from gpuvec.pool.engine.summary import done

__all__ = ["Params", "Shape", "State", "done", "init", "prepare", "prepare_all", "row", "step"]
__getattr__ = on_first_use(__name__)
