"""Finding the power cap with the fewest joules for a token."""

import json
from pathlib import Path

import pandas as pd
import pytest
from flow_level import RAILS, row, training

import gpuvec

pytestmark = pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")

TOKEN = "job_t_energy_per_token_joules"
DGX = {"preset": "dgx-h100", "gpus": 8}
JOB = {
    "topology": RAILS,
    "workloads": [training(model={"layers": 2, "hidden": 2048}, sequence=4096, micro_batch=4)],
    "energy": {"idle": "100W", "busy": "650W", "power_limit": "700W", "power_cap": "700W"},
}


def least(caps, **energy):
    def joules(cap):
        return row(gpuvec.load(JOB | {"energy": JOB["energy"] | energy | {"power_cap": f"{cap}W"}}))

    return min(caps, key=lambda cap: joules(cap)[TOKEN])


def test_tune_finds_the_cap_that_trying_each_finds():
    best = least(range(250, 701, 25))
    tuned = gpuvec.tune(
        JOB, {"energy.power_cap": "150W..700W"}, TOKEN, steps=16, seeds=1, fresh_seeds=2
    )
    assert tuned.better and tuned.after < 0.9 * tuned.before
    assert float(tuned.params["energy.power_cap"][:-1]) == pytest.approx(best, abs=25)
    assert 250 < best < least(range(250, 701, 50), host="500W") < 700


@pytest.mark.parametrize(("metric", "best"), [(TOKEN, "400W"), ("power_mean_watts", "250W")])
def test_a_report_names_the_best_cap_of_those_in_the_measured_range(command, metric, best):
    Path("job.json").write_text(json.dumps(JOB))
    swept = command("sweep job.json --seeds 2 --grid energy.power_cap=700W,400W,250W,150W --out s")
    assert swept.status == 0 and "150W: no cap was measured" in swept.err
    assert pd.read_parquet("s").groupby("energy.power_cap")[metric].mean().nunique() == 4
    assert f"measured range is power_cap={best}" in command(f"report s --metric {metric}").out


def test_tune_stops_at_the_end_of_the_measured_range():
    ranges = {"energy.power_cap": "150W..700W"}
    tuned = gpuvec.tune(JOB, ranges, "power_mean_watts", steps=8, seeds=1, fresh_seeds=2)
    assert 234 <= float(tuned.params["energy.power_cap"][:-1]) < 250
    assert any("stopped short" in caveat for caveat in tuned.caveats)


def test_size_may_answer_that_a_job_needs_the_cards_whole_power(command):
    Path("job.json").write_text(json.dumps(JOB))
    target = f"job_t_step_us<{1.0001 * row(gpuvec.load(JOB))['job_t_step_us']:.3f}"
    said = command(f"size job.json --seeds 2 --vary energy.power_cap=350W..700W --until {target}")
    assert said.status == 0 and "is the smallest" in said.out and "does not meet" not in said.out


def test_tune_does_not_save_joules_by_a_lower_power_limit():
    job = JOB | {"topology": DGX, "energy": {"card": "h100", "power_limit": "700W"}}
    ranges = {"energy.power_limit": "300W..700W"}
    assert not gpuvec.tune(job, ranges, TOKEN, steps=4, seeds=1, fresh_seeds=2).better


def test_a_report_does_not_prefer_one_gpus_speed_at_anothers_power(command):
    Path("job.json").write_text(json.dumps(JOB | {"topology": DGX, "energy": {"card": "h100"}}))
    assert command("sweep job.json --seeds 2 --grid energy.card=h100,a100 --out s").status == 0
    joules = pd.read_parquet("s").groupby("energy.card")[TOKEN].mean()
    assert joules["a100"] < joules["h100"]
    said = command(f"report s --metric {TOKEN}").out
    assert "card=a100 is lower than" in said and "of its own GPU is card=h100" in said
    assert "another GPU" not in command("report s --metric job_t_step_us").out


def test_the_table_shows_a_steps_energy_and_its_parts_in_one_unit(command):
    Path("job.json").write_text(json.dumps(JOB))
    lines = command("run job.json --set energy.host=1kW").out.splitlines()
    shown = dict(line.strip().rsplit(maxsplit=1) for line in lines if "(" in line)
    [unit] = (label.split()[-1] for label in shown if label.startswith("Step energy"))
    total, *parts = (
        float(shown[f"{part} energy of t {unit}"].replace(",", ""))
        for part in ("Step", "Computing", "Waiting", "Servers'")
    )
    assert total == pytest.approx(sum(parts), rel=2e-3)
    for label in ("Energy per token of t", "Period of the energy", "Power, mean"):
        assert any(own.startswith(label) for own in shown)
    assert not any("Facility" in own for own in shown)


POOL = {
    "hosts": [{"gpus": 8}],
    "clients": [{"interarrival": "1s", "duration": "3s"}],
    "time_limit": "100s",
    "energy": {"card": "h100", "power_cap": "700W"},
}


def tuned_pool(steps):
    """Trying each cap finds about 345 W. A little below that, the pool is overloaded."""
    ranges = {"energy.power_cap": "150W..700W"}
    tuned = gpuvec.tune(POOL, ranges, "energy_per_job_joules", steps=steps, seeds=8, fresh_seeds=8)
    unconverged = [caveat for caveat in tuned.caveats if "has not converged" in caveat]
    return float(tuned.params["energy.power_cap"][:-1]), unconverged


def test_a_step_into_overload_does_not_hold_up_the_steps_after_it():
    watts, unconverged = tuned_pool(30)
    assert watts == pytest.approx(345, abs=15) and not unconverged


def test_tuning_that_ends_too_soon_says_so_and_names_better_values():
    watts, [caveat] = tuned_pool(2)
    assert watts > 500 and "better still at energy.power_cap=3" in caveat
