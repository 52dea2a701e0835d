"""A training job's timeline adds up to its row, and shows what its stages really did."""

from itertools import pairwise

import pandas as pd
import pytest
from flow_level import RAILS, TINY, at_flow_level, replayed, row, training
from helpers import build, flows

from gpuvec.fabric.model.training import KINDS
from gpuvec.fabric.results import stages

COMPUTING = ["forward", "backward", "update", "computation"]
EXPERTS = TINY | {"experts": 4}

pytestmark = pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")


def checked(scenario, steps=1):
    """The table, after checking that each stage is covered, and their means against the row."""
    rows, total = stages.stages(scenario.for_seed(1), replayed(scenario).end_ns)
    table, own = pd.DataFrame(rows), row(scenario)
    for _, stage in table.groupby("stage"):
        assert all(a.end_us == b.start_us < b.end_us for a, b in pairwise(stage.itertuples()))
        assert stage.end_us.max() == own.job_t_completion_us
    took = (table.end_us - table.start_us) / table.stage.nunique() / steps
    columns = {"compute": COMPUTING, "bubble": ["bubble"], "stragglers": ["stragglers"]}
    for name, kinds in (columns | {f"exposed_{kind}": [kind] for kind in KINDS}).items():
        assert took[table.kind.isin(kinds)].sum() == pytest.approx(
            own[f"job_t_{name}_us"], abs=1e-3
        )
    return table, total


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"tensor": 2, "pipeline": 2, "jitter": "30us", "steps": 2, "start": "7500ns"},
        {"tensor": 4, "pipeline": 2, "interleave": 2, "batch": 4},
        {"context": 4, "pipeline": 2, "zero": 3, "bucket": "8KB"},
        {"model": EXPERTS, "expert": 4, "pipeline": 2, "zero": 2, "jitter": "9us"},
    ],
    ids=["data", "stragglers", "interleaved", "context", "experts"],
)
def test_the_stages_add_up_to_the_row(keys):
    other = flows((0, 7, "1MB"))
    checked(at_flow_level(other, training(**keys), topology=RAILS), keys.get("steps", 1))


def test_they_do_at_the_packet_level():
    job = training(tensor=2, pipeline=2, sequence=32, model=TINY | {"hidden": 32})
    checked(build(job, topology=RAILS, fidelity="packet"))


def test_passes_start_when_their_computations_did_in_the_order_of_1f1b():
    scenario = at_flow_level(training(pipeline=2, gpus=2, batch=3), topology=RAILS)
    table, tasks = checked(scenario)[0], scenario.tasks
    passes = table[table.kind.isin(["forward", "backward"])]
    for (stage, host), own in passes.groupby(["stage", "host"]):
        order = " ".join(f"{x.kind[0]}{x.micro_batch:.0f}" for x in own.itertuples())
        assert order == ["f0 f1 b0 f2 b1 b2", "f0 b0 f1 b1 f2 b2"][stage]
        started = replayed(scenario).start_ns[(tasks.src == host) & (tasks.work_ns > 0)] / 1000
        assert set(own.start_us) <= set(started)
    assert table[table.stage == 1].kind[:3].tolist() == ["bubble", "pipeline", "forward"]


def test_a_long_timeline_merges_its_passes_and_still_adds_up(monkeypatch):
    scenario = at_flow_level(training(tensor=2, pipeline=2, batch=64), topology=RAILS)
    whole, _ = checked(scenario)
    monkeypatch.setattr(stages, "MOST_ROWS", 60)
    table, total = checked(scenario)
    assert len(table) <= 60 < len(whole) == total and "computation" in set(table.kind)


def test_a_job_that_is_cut_short_has_none():
    scenario = at_flow_level(training(pipeline=2), topology=RAILS, time_limit="20us")
    assert stages.stages(scenario, replayed(scenario).end_ns) == ([], 0)
