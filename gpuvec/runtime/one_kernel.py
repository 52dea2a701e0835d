"""Has XLA compile a whole loop for a CPU as one kernel.

XLA launches each fused operation by itself, and for a single seed the launches take most of the
time. It makes one kernel only of loops that touch under a kilobyte, by giving their call an
attribute. The same attribute is given here. XLA aborts on a scatter or a sort within such a call,
and on a parameter that nothing in it reads.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

# Within a kernel nothing can be handed to other threads or to a library, or be a kernel itself.
OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,small-while-loop-hoisting"
}


def as_one_kernel(scan: Callable[..., Any], params: Any, states: Any) -> tuple[Any, jax.Array]:
    """`scan(params, states)`, which gives the new states and a flag. Compile it with `OPTIONS`."""
    arguments = params, states

    @jax.jit
    def kernel(*passed: Any) -> Any:
        reads_all = sum(x.ravel()[0].astype(jnp.int32) for x in jax.tree.leaves(passed[0]))
        return *scan(*jax.tree.map(_restored, arguments, passed)), reads_all

    states, flag, reads_all = kernel(*jax.tree.map(lambda x: x if x.size else None, arguments))
    # The attributes go to the operation that made the value, which the barrier keeps in use.
    marked = set_xla_metadata(reads_all, xla_cpu_small_call="true", inlineable="false")
    return states, jax.lax.optimization_barrier((flag, marked))[0]


def _restored(argument: jax.Array, passed: jax.Array | None) -> jax.Array:
    """An empty array is not passed, since nothing can read it."""
    return jnp.zeros(argument.shape, argument.dtype) if passed is None else passed
