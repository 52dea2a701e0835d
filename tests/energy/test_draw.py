"""Energy in the simulators' rows."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import flows, on_replay, rows_of, small
from pools import pool, with_log

import gpuvec
from gpuvec.energy.draw import TERMS
from gpuvec.pool.model.units import SECOND
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results import metrics

WATTS = {"idle": "50W", "busy": "0.4kW"}


def drawn(folder, **energy):
    return pool(folder, hosts=[{}], energy=energy).draws[0]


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


@pytest.mark.filterwarnings("ignore:.*the fit saw")
def test_a_model_and_a_kernels_counts_give_the_watts(tmp_path):
    rows = [f"k{n},1,{60 + 2 * n},{n}e12" for n in range(1, 9)]
    (tmp_path / "table.csv").write_text("\n".join(["name,seconds,watts,flops", *rows]))
    gpuvec.energy.fit(tmp_path / "table.csv").save(tmp_path / "model.json")
    (tmp_path / "counts.csv").write_text("name,seconds,flops\nslow,2,1e12\nfast,0.5,1e13\n")
    energy = {"model": "model.json", "counts": "counts.csv", "kernel": "fast"}
    assert drawn(tmp_path, **energy)[:2] == pytest.approx((60, 100))

    # With no counts, it is saturated: its most FLOPs a second draw 76 W.
    with pytest.raises(gpuvec.InputError, match=r"energy\.model: .*'counts', .*'power_limit'"):
        drawn(tmp_path, model="model.json")
    assert drawn(tmp_path, model="model.json", power_limit="90W").busy_watts == pytest.approx(76)
    assert drawn(tmp_path, model="model.json", power_limit="70W").busy_watts == 70


@pytest.mark.parametrize("name", ["h100", "a100"])
def test_a_card_is_its_shipped_model_at_the_highest_rates_that_it_saw(name, tmp_path):
    model, draw = gpuvec.energy.load_model(name), drawn(tmp_path, card=name.upper())
    peaks = sum(model.peak_per_second[term] * pj for term, pj in model.picojoules.items()) / 1e12
    busy = min(model.idle_watts + peaks, model.power_limit_watts)
    assert draw[:2] == pytest.approx((model.idle_watts, busy))
    assert drawn(tmp_path, model=name) == draw
    assert drawn(tmp_path, card=name, idle="30W")[:2] == (30, draw.busy_watts)
    assert drawn(tmp_path, card=name, busy="200W")[:2] == (draw.idle_watts, 200)
    doubled = drawn(tmp_path, card=name, power_limit=f"{2 * model.power_limit_watts}W")
    assert doubled[:2] == pytest.approx((model.idle_watts, 2 * busy))

    (tmp_path / "counts.csv").write_text(f"name,seconds,{','.join(TERMS)}\nk,1,1e14,0,0\n")
    counted = drawn(tmp_path, card=name, counts="counts.csv").busy_watts
    assert counted == pytest.approx(model.idle_watts + 100 * model.picojoules["tensor_flops"])


def test_a_shipped_name_is_no_file_to_a_dict_or_a_sweep():
    scenario = gpuvec.load({"kind": "pool", "hosts": [{}], "energy": {"model": "h100"}})
    assert scenario.draws[0].card.name == "h100" and not scenario.document.files


def test_reading_a_card_needs_no_jax():
    program = "import gpuvec, sys; gpuvec.load('two-jobs', {'energy.card': 'h100'})"
    subprocess.run([sys.executable, "-c", f"{program}; sys.exit('jax' in sys.modules)"], check=True)


@pytest.mark.parametrize(
    ("energy", "message"),
    [
        ({"idle": "70W"}, "energy: give 'idle' and 'busy'"),
        ({"idle": 70, "busy": "1W"}, "energy.idle: 70 is not in W or kW"),
        ({"idle": "70W", "busy": "1W"}, "'busy' is below 'idle'"),
        ({"model": "none.json", "counts": "none.csv"}, "none.json: cannot read it"),
        ({"card": "h10"}, "energy.card: no model of 'h10' is shipped; did you mean 'h100'"),
        ({"card": "h100", "model": "m.json"}, "'card' and 'model' say the same"),
        ({"card": "h100", "kernel": "gemm"}, "energy: give .* a file of 'counts'"),
        ({"card": "h100", "busy": "5W"}, "energy: a busy GPU would draw 5W"),
        ({"power_cap": "300W"}, "energy: it does not say what a GPU draws; give .*'card'"),
        (WATTS | {"power_cap": "50W"}, "energy.power_cap: 50W is not above the 50W of an idle"),
        (WATTS | {"power_cap": 0.7}, "energy.power_cap: 0.7 is not in W or kW"),
        (WATTS | {"pue": 0.8}, "energy.pue: 0.8 should be greater than or equal to 1"),
    ],
)
def test_bad_input(energy, message):
    with pytest.raises(gpuvec.InputError, match=message):
        gpuvec.load("incast", {"energy": energy})
