"""Energy in the simulators' rows."""

import numpy as np
import pytest
from helpers import flows, on_replay, rows_of, small
from pools import pool, with_log

import gpuvec
from gpuvec.pool.model.units import SECOND
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results import metrics

WATTS = {"idle": "50W", "busy": "0.4kW"}


def batched(outcome):
    return type(outcome)(*(batched(x) if isinstance(x, tuple) else x[None] for x in outcome))


def pool_results(scenario):
    replay, seeds = Replay(scenario, 1), np.array([1], np.uint32)
    list(replay.events())
    outcome = batched(replay.outcome())
    return metrics.rows(scenario, seeds, outcome).iloc[0], metrics.detail(scenario, seeds, outcome)


def test_a_pools_energy_is_that_of_its_busy_and_idle_gpus():
    jobs = [(0, 10 * SECOND, 3, 10 * SECOND), (0, 5 * SECOND, 2, 5 * SECOND)]
    row, detail = pool_results(with_log(pool(hosts=[{"gpus": 4}], energy=WATTS), jobs))
    assert row.energy_joules == pytest.approx(40 * 400 + (4 * 15 - 40) * 50)
    assert row.energy_per_job_joules == row.energy_joules / 2
    assert detail.energy_joules.tolist() == [30 * 400, 10 * 400]
    assert "energy_joules" not in pool_results(with_log(pool(hosts=[{"gpus": 4}]), jobs))[0]


def test_a_fabrics_gpus_wait_for_their_own_workloads_and_not_for_the_background():
    workloads = (
        {"type": "ring_all_reduce", "size": "60KB", "hosts": [0, 2, 4]},
        flows((0, 1, "200KB", "5us")),
        flows((3, 5, "1MB"), type="background"),
    )
    scenario = small(*workloads, energy=WATTS)
    outcome = on_replay(scenario)[1]
    ring, lone = outcome.end_ns[:-2].max(), outcome.end_ns[-2]
    waited_ns = max(ring, lone) + 2 * ring + lone - 5000
    assert rows_of(scenario, batched(outcome)).waiting_joules[0] == pytest.approx(waited_ns * 50e-9)

    cut = small(*workloads, energy=WATTS, time_limit="10us")
    assert rows_of(cut, batched(on_replay(cut)[1])).waiting_joules.isna().all()


def test_a_model_and_a_kernels_counts_give_the_watts(tmp_path):
    rows = [f"k{n},1,{60 + 2 * n},{n}e12" for n in range(1, 9)]
    (tmp_path / "table.csv").write_text("\n".join(["name,seconds,watts,flops", *rows]))
    gpuvec.energy.fit(tmp_path / "table.csv").save(tmp_path / "model.json")
    (tmp_path / "counts.csv").write_text("name,seconds,flops\nslow,2,1e12\nfast,0.5,1e13\n")
    energy = {"model": "model.json", "counts": "counts.csv", "kernel": "fast"}
    assert pool(tmp_path, hosts=[{}], energy=energy).draws == (pytest.approx((60, 100)),)


@pytest.mark.parametrize(
    ("energy", "message"),
    [
        ({"idle": "70W"}, "energy: give 'idle' and 'busy'"),
        ({"idle": 70, "busy": "1W"}, "energy.idle: 70 is not in W or kW"),
        ({"idle": "70W", "busy": "1W"}, "'busy' is below 'idle'"),
        ({"model": "none.json", "counts": "none.csv"}, "none.json: cannot read it"),
    ],
)
def test_bad_input(energy, message):
    with pytest.raises(gpuvec.InputError, match=message):
        gpuvec.load("incast", {"energy": energy})
