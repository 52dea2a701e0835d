"""Records one seed at the flow level: frames of its links' utilisation, and its tasks.

The engine is stopped at the end of each frame as if that were its time limit, and then goes on.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from gpuvec.fabric.flow.crossings import crossed
from gpuvec.fabric.flow.engine.driver import Driver
from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.engine.step import carried, init, next_event, totals
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.results.link_flows import link_flows, listed
from gpuvec.fabric.results.trace_layout import OF_QUEUES, link_faults, occurrences, task_tables
from gpuvec.results.recording import Frames, Json, Recording, Size, Watch, records
from gpuvec.runtime.batch import BlockParams, Readout, one_seed_advancer
from gpuvec.runtime.blocks import Overflow
from gpuvec.runtime.runner import Batch, until_it_fits
from gpuvec.runtime.simulator import Wanted


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    driver = Driver(replace(scenario.for_seed(seed), seed=seed))
    return until_it_fits(driver, driver.fit(None), partial(_run, driver, watch))


def _run(driver: Driver, watch: Watch, shape: Shape) -> Recording:
    scenario, advance = driver.scenario, one_seed_advancer(driver.engine, shape)
    links, limit = scenario.network.graph.link_count, scenario.ticks(scenario.time_limit_ns)
    tasks, tick, quiet_until = scenario.tasks, 0, 0
    frames, recorded = Frames({"busy_ticks": links}, {}), np.zeros(links)
    network, transport = scenario.network, scenario.transport
    ticks_per_byte = (
        8e9 * (1 + transport.header / transport.chunk) / network.rates / network.tick_ns
    )
    with jax.enable_x64(True):
        params = jax.device_put(driver.params(shape))
        states = _of_one(init, shape, params, np.array([scenario.seed], np.uint32))
    while True:
        # The run lasts at least until its next event, so narrower frames would only be merged.
        frames.reach(max(tick + 1, min(quiet_until, limit)))
        at, began = tick // frames.width, tick
        until = params._replace(time_limit=np.int64(min((at + 1) * frames.width, limit)))
        with jax.enable_x64(True):
            states, done = advance(BlockParams(until), states)
            while not done[0]:
                watch(
                    int(states.finished[0]) / len(tasks),
                    partial(_frames, scenario, frames, tick, False),
                )
                states, done = advance(BlockParams(until), states)
            so_far = np.asarray(_of_one(carried, shape, params, states))[0, :links]
            quiet_until = np.asarray(_of_one(next_event, shape, params, states)).item()
        tick, finished, overflowed = (
            int(np.asarray(x)[0]) for x in (states.tick, states.finished, states.overflowed)
        )
        if overflowed:
            raise Overflow(overflowed)
        # Whole bytes can overfill a short frame, so the excess goes to the next.
        busy = np.clip(so_far * ticks_per_byte - recorded, 0, tick - began)
        frames.sums["busy_ticks"][at] += busy
        recorded += busy
        if tick == limit or finished == len(tasks):
            break
        watch(finished / len(tasks), partial(_frames, scenario, frames, tick, False))
    with jax.enable_x64(True):
        summary = jax.device_get(_of_one(totals, shape, params, states))
    readout = Readout(np.array([scenario.seed], np.uint32), (), summary)
    batch = Batch(readout.seeds, driver.collect(shape, readout), shape, summary)
    results = driver.results(batch, Wanted(detail=True))
    outcome, own = (jax.tree.map(np.asarray, x) for x in (batch.outcome, params))
    outcome = jax.tree.map(lambda column: column[0], outcome)
    tables, sizes = task_tables(scenario, results.detail, outcome.end_ns)
    by_link = crossed(network.graph, own, outcome, tick, listed(tables["flows"], len(tasks)))
    tables["link_flows"], sizes["link_flows"] = link_flows(by_link, tables["flows"])
    tables |= {"route_changes": [], "faults": link_faults(scenario, scenario.seed, tick)}
    tables["deadlock"] = []
    faults = sum(occurrences(scenario, fault, tick) for fault in scenario.faults)
    sizes["faults"] = Size(len(tables["faults"]), faults)
    return Recording(records(results.rows)[0], _frames(scenario, frames, tick, True), tables, sizes)


@partial(jax.jit, static_argnums=(0, 1))
def _of_one(function: Any, shape: Shape, params: Any, items: Any) -> Any:
    return jax.vmap(partial(function, shape, params))(items)


def _frames(scenario: Scenario, frames: Frames, tick: int, ended: bool) -> list[Json]:
    edges = frames.edges(tick, ended)
    ticks, times = np.diff(edges)[:, None], (edges * scenario.network.tick_ns / 1000).tolist()
    shares = np.round(frames.sums["busy_ticks"][: len(ticks)] / ticks, 4).tolist()
    unknown = dict.fromkeys(
        ["queue_max_bytes", "queue_mean_bytes", "drops", "fault_drops", "route_changes", *OF_QUEUES]
    )
    return [
        {"start_us": times[i], "end_us": times[i + 1], "utilization": own} | unknown
        for i, own in enumerate(shares)
    ]
