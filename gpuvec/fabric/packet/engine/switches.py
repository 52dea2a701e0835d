"""All switches for one tick: queue the arrivals in order, and book each one's next step."""

from functools import partial

import jax.numpy as jnp

from gpuvec.fabric.packet.engine import calendar, faults, queues
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.service import Seats, Sums, Tables, Tally, serve
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Digested, Events, State
from gpuvec.fabric.packet.engine.strips import serve_in_strips
from gpuvec.fabric.packet.engine.wiring import wire_up
from gpuvec.runtime.arrays import bits, pin


def forward(shape: Shape, params: Params, state: State) -> tuple[State, Events]:
    ports, specs, words = state.ports, params.flows, state.at_switches
    tables = Tables(
        links=faults.links_now(params, state),
        flow=state.lanes.flow.ravel(),
        dst=specs.dst,
        short=specs.short,
        retry_ns=specs.retry_ns,
        chunk=params.chunk,
        header=params.header,
        seed=state.seed,
        now=bits(state.tick * shape.tick_ns),
        row=state.row,
    )
    nothing = Sums(*jnp.zeros((3, shape.clos.links), jnp.int64)).packed(shape)
    queue = pin(queues.pair(shape, ports.free_ps, ports.next_slot))
    tally = Tally(queue, ports.backlog_peak_ps, nothing)
    if state.turns is None:
        wiring = wire_up(shape)
        run_queues = partial(queues.by_rows, shape, wiring.rows)
        tally, cell, value, events = serve(
            shape, tables, tally, Seats(), wiring.places, words, run_queues
        )
        state = calendar.book_cells(state, events.happened, cell, value)
    else:
        tally, cells, digest, events = serve_in_strips(
            shape, tables, tally, state.calendar.ravel(), words, state.turns
        )
        state = state._replace(
            calendar=cells.reshape(state.calendar.shape), digest_halves=state.digest_halves + digest
        )
        events = Digested(*events)
    (free, next_slot), sums = queues.unpair(shape, tally.queue), Sums.unpacked(shape, tally.sums)
    ports = ports._replace(
        free_ps=free,
        next_slot=next_slot,
        accepted=ports.accepted + sums.accepted,
        dropped=ports.dropped + sums.dropped,
        work_ps=ports.work_ps + sums.work_ps,
        backlog_peak_ps=tally.peak_ps,
    )
    return state._replace(ports=ports), events
