"""Many ticks of one seed, within one kernel of a CPU. The stages are those of `step`."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine import flows, groups, hosts, subsets
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.fabric.packet.engine.step import STAGES, Stage
from gpuvec.fabric.packet.engine.summary import done
from gpuvec.runtime import serial
from gpuvec.runtime.serial import Carry

_CELLS = 2**20  # that a sprint goes through, which takes some milliseconds
_LEAST_TICKS = 256  # since at each pause, a core waits for the others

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
    ticks = jnp.int32(max(_CELLS // shape.cells, _LEAST_TICKS))

    def repeated(
        step: Callable[..., Carry], carry: Carry, state_of: Callable[[Carry], State]
    ) -> Carry:
        def going(both: tuple[Array, Carry]) -> Array:
            return (both[0] > 0) & ~done(shape, params, state_of(both[1]))

        def tick(both: tuple[Array, Carry]) -> tuple[Array, Carry]:
            return both[0] - 1, step(shape, params, both[1])

        return lax.while_loop(going, tick, (ticks, carry))[1]

    with serial.tracing():
        if not subsets.suit(shape):
            return repeated(_step, state, lambda state: state)
        noted = repeated(_sparse_step, subsets.with_notes(shape, state), lambda x: x.state)
        return subsets.without_notes(params, noted)


def _step(shape: Shape, params: Params, state: State) -> State:
    tick = state.tick
    for stage in STAGES:
        state = _on_all_lanes(stage, shape, params, state, tick)
    return state


def _sparse_step(shape: Shape, params: Params, noted: subsets.Noted) -> subsets.Noted:
    tick = noted.state.tick
    for stage in STAGES:
        if on_few_lanes := subsets.IN_PLACE_OF.get(stage):
            noted = on_few_lanes(shape, params, noted)
        else:
            noted = noted._replace(state=_on_all_lanes(stage, shape, params, noted.state, tick))
    return noted


def _on_all_lanes(stage: Stage, shape: Shape, params: Params, state: State, tick: Array) -> State:
    run = partial(subsets.run, stage, shape, params, tick=tick)
    if stage not in _ACTS_ON:
        return run(state)
    busy = _ACTS_ON[stage](shape, params, state)
    if stage in groups.IN_PLACE_OF and groups.suit(shape):
        return groups.IN_PLACE_OF[stage](shape, params, state, busy)
    return serial.when(busy.any(), run, state)
