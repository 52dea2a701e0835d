"""Scenarios made in memory, and runs that share a few compiled shapes."""

import tracemalloc
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
import pytest
from places import ROOT

from gpuvec.fabric.packet.engine import driver
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.support.layout import Slots
from gpuvec.fabric.packet.engine.support.packing import ChunkWord
from gpuvec.fabric.packet.replay.kernel import Replay
from gpuvec.fabric.parse import parse
from gpuvec.fabric.results import metrics
from gpuvec.fabric.results.outcome import Outcome, summary_of
from gpuvec.inputs.document import Document
from gpuvec.runtime import runner
from gpuvec.runtime.batch import Blocks

DATA = ROOT.parent / "shared" / "data" / "fabric"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data/fabric is not here")

SMALL = {"leaves": 3, "spines": 2, "hosts_per_leaf": 2}
ROOM = {"lanes": 6, "slots": 12, "depth": 64, "flows": 128, "counters": 32, "timed": True}
ROOM |= dict.fromkeys(["sequences", "energy", "guessed", "triggered"], True)


def build(*workloads, folder=ROOT, **sections):
    content = {"workloads": list(workloads), **sections}
    return parse(Document("test", "test.json", Path(folder), content))


def small(*workloads, topology=None, **sections):
    return build(*workloads, topology=SMALL | (topology or {}), **sections)


def flows(*triples, **keys):
    listed = [dict(zip(("src", "dst", "size", "start"), t, strict=False)) for t in triples]
    return {"type": "flows", "flows": listed, **keys}


def covering(scenarios, at_least=None):
    """One shape for scenarios with the same wiring, tick, policy and control."""
    shape = runner.covering(driver.Driver(scenario).fit(None) for scenario in scenarios)
    return runner.covering([shape, resized(shape, **at_least or {})])


def resized(shape, **sizes):
    """A number of `slots` is for every link."""
    if "slots" in sizes:
        sizes["slots"] = Slots.of(np.full(shape.graph.link_count, sizes["slots"]))
    return replace(shape, **sizes)


def roomy(scenario):
    """A shape that most tests on the SMALL network fit, and so compile once between them."""
    telemetry = {"samples": 32, "connections": 128} if scenario.router.telemetry else {}
    return covering([scenario], ROOM | telemetry)


def least_block(shape):
    """A lone seed's sprint compiles soonest. Any other form is meant for a batch."""
    return 1 if driver.Driver.engine.suits_one_kernel(shape) else 2


def keep_backends(monkeypatch):
    """A shape runs in the form that it names. Less unrolling makes a GPU's compile sooner."""
    monkeypatch.setattr(driver.Driver, "on_device", lambda self, shape, device: shape)
    monkeypatch.setattr("gpuvec.fabric.packet.engine.shape._GPU_UNROLL", 2)


def widen_words(monkeypatch):
    """A chunk takes 64 bits, as on a large fabric. This is for a shape that no other test has."""
    wide = property(lambda own: ChunkWord(own.graph, own.tick_ns, 2**24, own.marks))
    monkeypatch.setattr(Shape, "chunk_word", wide)


def refuse_growth(monkeypatch):
    """A run that needs a larger shape raises `Outgrown` with that shape, and compiles no more."""
    attempt = runner.Runner._attempt

    def once(*arguments):
        if larger := (yield from attempt(*arguments)):
            raise runner.Outgrown(larger)

    monkeypatch.setattr(runner.Runner, "_attempt", once)


def engine_batch(scenario, seeds=(1, 2), shape=None, block=2, alone=True):
    """Outcomes and summaries, in the order of `seeds`. Any number share one compilation."""
    blocks = Blocks(tuple(jax.devices()[:1]), block, tuned_for_cpu=True, alone=alone)
    with patch.object(runner, "plan_blocks", lambda *_: blocks):
        batches = simulate(driver.Driver(scenario), np.array(seeds, np.uint32), shape, block == 1)
    done = np.concatenate([batch.seeds for batch in batches]).tolist()
    assert sorted(done) == sorted(seeds)
    order = [done.index(seed) for seed in seeds]
    parts = ((batch.outcome, batch.summary.summary) for batch in batches)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[order], *parts)


def on_engine(scenario, seeds=(1, 2), shape=None, block=2, alone=True):
    """`alone` asks for sprints where the shape suits them, as a CPU runs it."""
    return engine_batch(scenario, seeds, shape, block, alone)[0]


def on_replay(scenario, seed=1):
    replay = Replay(scenario, seed)
    return list(replay.events()), replay.outcome()


def checked(scenario, seeds=(1, 2), shape=None, block=2):
    """The engine's outcomes, after checking that the replay gives the same, and the same rows."""
    outcomes, summaries = engine_batch(scenario, seeds, shape or roomy(scenario), block)
    for index, seed in enumerate(seeds):
        for name, expected in on_replay(scenario, seed)[1]._asdict().items():
            got = getattr(outcomes, name)[index]
            np.testing.assert_array_equal(got, expected, err_msg=f"{name} of seed {seed}")
    numbers = np.arange(len(seeds), dtype=np.uint32)
    expected = summaries_of(scenario, outcomes)
    rows = metrics.rows(scenario, numbers, summaries)
    pd.testing.assert_frame_equal(rows, metrics.rows(scenario, numbers, expected), check_exact=True)
    np.testing.assert_array_equal(summaries.first_unfinished, expected.first_unfinished)
    return outcomes


def summaries_of(scenario, outcomes):
    each = (summary_of(scenario, Outcome(*fields)) for fields in zip(*outcomes, strict=True))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *each)


def rows_of(scenario, outcomes):
    seeds = np.arange(len(outcomes.events), dtype=np.uint32)
    return metrics.rows(scenario, seeds, summaries_of(scenario, outcomes))


def replayed_rows(scenario, seeds):
    """What `gpuvec.run` should give, with no compiling."""

    def row(seed):
        outcome = Outcome(*(np.asarray(field)[None] for field in on_replay(scenario, seed)[1]))
        return rows_of(scenario.for_seed(seed), outcome).assign(seed=seed)

    return pd.concat([row(int(seed)) for seed in seeds], ignore_index=True)


def peak_bytes(action):
    """Of what NumPy and Python allocate."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def hexdigest(high, low):
    return f"{high % 2**32:08x}{low % 2**32:08x}"


def simulate(point, seeds, shape=None, apart=False):
    """Each seed's batch, with its outcome, in a shape at least as large as `shape`.

    Seeds that run `apart` need no program to put one in the place of another.
    """
    run, lots = runner.Runner([point], shape).run, seeds[:, None] if apart else [seeds]
    return [own for lot in lots for _, own in run(np.zeros(len(lot), int), lot, outcomes=True)]
