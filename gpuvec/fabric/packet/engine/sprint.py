"""Many ticks of one seed, within one kernel of a CPU. The stages are those of `step`."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine import flows, hosts
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.fabric.packet.engine.step import STAGES, Stage, run_stage
from gpuvec.fabric.packet.engine.summary import done
from gpuvec.runtime import serial

_CELLS = 2**20  # that a sprint goes through, which takes some milliseconds
_LEAST_TICKS = 32

# These stages change nothing unless they have a lane to act on.
_ACTS_ON: dict[Stage, Callable[[Shape, Params, State], Array]] = {
    flows.start_flows: flows.starting,
    hosts.send: lambda *arguments: hosts.credits(*arguments) > 0,
    hosts.receive: lambda shape, _, state: state.at_hosts.words < shape.chunk_word.empty,
    flows.finish_flows: flows.ending,
    flows.load_flows: flows.loading,
}


def suits_one_kernel(shape: Shape) -> bool:
    """Under PFC nearly all of a tick's work is by link, which a batch does as quickly."""
    return shape.backend == "cpu" and not shape.pfc and all(needs.plain for needs in shape.needs)


def sprint(shape: Shape, params: Params, state: State) -> State:
    def going(carry: tuple[Array, State]) -> Array:
        return (carry[0] > 0) & ~done(shape, params, carry[1])

    def tick(carry: tuple[Array, State]) -> tuple[Array, State]:
        return carry[0] - 1, _step(shape, params, carry[1])

    with serial.tracing():
        ticks = jnp.int32(max(_CELLS // shape.cells, _LEAST_TICKS))
        return lax.while_loop(going, tick, (ticks, state))[1]


def _step(shape: Shape, params: Params, state: State) -> State:
    tick = state.tick

    def run(stage: Stage, state: State) -> State:
        state, log = run_stage(stage, shape, params, state)
        return state.digested(shape, log, tick)

    for stage in STAGES:
        if acts_on := _ACTS_ON.get(stage):
            state = serial.when(acts_on(shape, params, state).any(), partial(run, stage), state)
        else:
            state = run(stage, state)
    return state
