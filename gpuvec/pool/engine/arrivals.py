"""A frame reaches the nodes of a segment, and those that it concerns act on it."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import bookings, frames, leases, running, scheduler
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import Events, Staged, State
from gpuvec.pool.engine.tools import first
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import pin


def arrive(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    network = state.lan
    segment = first(network.arriving.due == state.tick)
    frame = frames.peek(network.arriving, segment)
    arriving = frames.pop(network.arriving, segment, acts)
    state, job = state._replace(network=network._replace(arriving=arriving)), frame.subject
    kind = pin(jnp.where(acts, frame.kind, 0))

    state, beacon = scheduler.hear_beacon(shape, params, state, kind == int(Kind.BEACON), frame)
    # A beacon's subject is a host, which need not be within the table of jobs.
    job = pin(jnp.minimum(job, shape.jobs - 1))
    frame = frame._replace(subject=job)
    requested, done = kind == int(Kind.JOB_REQUEST), kind == int(Kind.JOB_DONE)
    state, request = scheduler.hear_request(shape, params, state, requested, job)
    state, grant = running.hear_grant(shape, params, state, kind == int(Kind.LEASE_GRANT), frame)
    overheard, completed = (
        done & (segment == params.scheduler_segment),
        done & (segment == frame.target),
    )
    state = bookings.release(shape, params, state, overheard, frame.lease)
    completion = Events(completed, state.tick, Kind.COMPLETE, job, frame.node)
    return leases.settle(state, completed, job), [*beacon, *request, *grant, completion]
