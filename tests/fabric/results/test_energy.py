"""A fabric's joules against arithmetic, and the remarks on them."""

import numpy as np
import pandas as pd
import pytest
from flow_level import ADAPTIVE, RAILS, checked_in_packets, row, training
from helpers import SMALL, build, flows
from node_lists import from_file, simai
from places import SHARED
from trace_files import aicb, chakra, compute, goal, layer, traced

import gpuvec
from gpuvec.energy import Model, load_model
from gpuvec.energy.caps import CURVE
from gpuvec.fabric.simulator import foresee

ACME = SHARED / "data" / "energy" / "acme" / "power_percentiles.csv"
WATTS = {"idle": "100W", "busy": "600W"}
SITE = {"host": "2kW", "pue": 1.25}
HIDDEN, LAYERS, WORDS, SEQUENCE = 4096, 8, 32_000, 4096
MODEL = {"layers": LAYERS, "hidden": HIDDEN, "vocabulary": WORDS}
PARTS = ["compute_joules", "waiting_joules", "host_joules", "facility_joules"]
SEQUENCED = {
    "type": "sequence",
    "hosts": [0, 1, 4],
    "repeat": 3,
    "steps": [{"type": "all_gather", "size": "90KB"}, {"type": "compute", "time": "40us"}],
}


def job(energy, size=16, preset="dgx-h100", sections=(), **keys):
    workload = training(**{"model": MODEL, "sequence": SEQUENCE} | keys)
    return build(
        workload, topology={"preset": preset, "gpus": size}, energy=energy, **dict(sections)
    )


def results(scenario):
    return row(scenario).filter(like="job_t_").rename(lambda name: name[6:]).astype(float)


def computing_watts(scenario):
    found = results(scenario)
    return found["compute_joules"] / (scenario.network.gpus * found["compute_us"] / 1e6)


def priced(folder, **picojoules):
    """A model with no idle power, whose card has no limit to speak of."""
    prices = dict.fromkeys(["tensor_flops", "gemm_bytes", "other_bytes"], 0.0) | picojoules
    model = Model(idle_watts=0, picojoules=prices, peak_per_second=dict.fromkeys(prices, 1.0))
    model.save(path := folder / "model.json")
    return {"model": str(path), "power_limit": "100kW"}


def said(scenario):
    return {f"{remark.kind}: {remark.text}" for remark in foresee(scenario)}


def test_a_step_is_its_gpus_computing_and_waiting_with_their_servers_and_the_facility():
    scenario = job(WATTS | SITE, 24, gpus=16, pipeline=2, batch=32, steps=2, start="1s")
    whole, found = row(scenario), results(scenario)
    step, compute = found[["step_us", "compute_us"]] / 1e6
    parts = [16 * 600 * compute, 16 * 100 * (step - compute), 2 * 2000 * step]
    assert found[PARTS].tolist() == pytest.approx([*parts, sum(parts) / 4])
    assert found["energy_joules"] == pytest.approx(1.25 * sum(parts))
    assert found["energy_per_token_joules"] * 32 * SEQUENCE == pytest.approx(found["energy_joules"])

    # All three servers idle for the first second, and the third one throughout.
    joules = 2 * found["energy_joules"] + 1.25 * (8 * 100 + 2000) * (3 + 2 * step)
    assert whole["energy_period_s"] == pytest.approx(1 + 2 * step)
    assert whole["energy_joules"] == pytest.approx(joules) == whole["energy_kwh"] * 3.6e6
    assert whole["power_mean_watts"] == pytest.approx(joules / (1 + 2 * step))
    assert whole["host_joules"] == pytest.approx(3 * 2000 * (1 + 2 * step))
    assert whole["facility_joules"] == pytest.approx(joules / 5)


@pytest.mark.parametrize(
    "layout", [{}, {"tensor": 4, "zero": 3}, {"pipeline": 2, "interleave": 2, "context": 2}]
)
@pytest.mark.parametrize(
    ("keys", "passes", "attention"),
    [({}, 3, 3.5 / 2), ({"recompute": "full", "attention": "standard"}, 4, 4)],
)
def test_flops_are_those_of_the_models_shape_however_it_is_divided(
    layout, keys, passes, attention, tmp_path
):
    found = results(job(priced(tmp_path, tensor_flops=1), batch=32, **layout, **keys))
    layer = passes * 2 * 12 * HIDDEN**2 + attention * 4 * SEQUENCE * HIDDEN
    token = LAYERS * layer + 3 * 2 * HIDDEN * WORDS
    assert found["energy_per_token_joules"] == pytest.approx(token / 1e12, rel=1e-3)


def test_bytes_are_those_of_the_matrices_and_of_the_rest(tmp_path):
    def moved(term):
        return results(job(priced(tmp_path, **{term: 1}), 8))["energy_joules"] / 8 * 1e12

    def product(inputs, outputs):
        return 2 * (inputs * outputs + SEQUENCE * (inputs + outputs))

    layer = 2 * product(HIDDEN, 2 * HIDDEN) + 2 * product(HIDDEN, 4 * HIDDEN)
    matrices = 3 * (LAYERS * layer + product(HIDDEN, WORDS))
    assert moved("gemm_bytes") == pytest.approx(matrices, rel=1e-3)
    forward = LAYERS * (20 + 16) * SEQUENCE * HIDDEN + 12 * SEQUENCE * WORDS
    weights = LAYERS * 12 * HIDDEN**2
    rest = 3 * forward + 4 * weights + 30 * (weights + 2 * HIDDEN * WORDS)
    assert moved("other_bytes") == pytest.approx(rest, rel=1e-3)


def test_a_card_prices_the_jobs_own_work_and_says_that_it_extrapolates():
    model, scenario = load_model("h100"), job({"card": "h100"}, batch=32, tensor=4)
    flops, matrices, other = scenario.workloads[0].training.rates
    prices = model.picojoules
    work = flops * prices["tensor_flops"] + matrices * prices["gemm_bytes"]
    watts = model.idle_watts + (work + other * prices["other_bytes"]) / 1e12
    assert computing_watts(scenario) == pytest.approx(watts) and watts < 700
    [remark] = said(scenario)
    assert remark.startswith("extrapolated") and "BF16 forward passes" in remark


def test_power_above_the_limit_is_counted_at_the_limit_and_named():
    gpu = {"matmul_efficiency": 1, "attention_efficiency": 1, "memory_efficiency": 1}
    scenario = job({"card": "h100"}, sections={"gpu": gpu})
    assert computing_watts(scenario) == pytest.approx(700)
    assert any("above the card's limit" in text for text in said(scenario))


@pytest.mark.skipif(not ACME.is_file(), reason="../shared/data/energy is not here")
def test_an_a100_that_trains_draws_what_busy_ones_did_in_two_clusters():
    watts = pd.read_csv(ACME)["kalos_gpu_watts"]
    assert watts[70] < computing_watts(job({"card": "a100"}, preset="dgx-a100")) < watts[90]


@pytest.mark.parametrize("energy", [WATTS, {"card": "h100"}], ids=str)
def test_a_cap_slows_computation_and_lowers_its_power_by_the_curve(energy):
    free, capped = job(energy, tensor=8), job(energy | {"power_cap": "350W"}, tensor=8)
    slowdown, share = CURVE.at(0.5, computing_watts(free) / 700)
    assert slowdown > 1.2 and computing_watts(capped) == pytest.approx(700 * share)
    before, after = results(free), results(capped)
    assert after["compute_us"] / before["compute_us"] == pytest.approx(slowdown, rel=1e-3)
    assert after["exposed_tensor_us"] == before["exposed_tensor_us"]
    assert after["mfu"] * after["step_us"] == pytest.approx(before["mfu"] * before["step_us"])
    assert row(job(energy | {"power_cap": "700W"}, tensor=8)).equals(row(free))


def test_each_job_is_slowed_by_what_it_would_draw_itself():
    def slowdowns(cap):
        hot = training(model=MODEL, sequence=SEQUENCE, gpus=8, micro_batch=4)
        cool = training(name="cool", model=MODEL, sequence=64, gpus=8)
        scenario = build(hot, cool, topology={"preset": "dgx-h100", "gpus": 16}, energy=cap)
        return np.array([own.training.compute_ns for own in scenario.workloads])

    hot, cool = slowdowns({"card": "h100", "power_cap": "300W"}) / slowdowns({"card": "h100"})
    assert hot > 1.2 * cool


@pytest.mark.parametrize("fidelity", ["packet", "flow"])
def test_compute_steps_are_busy_and_a_cap_leaves_them_alone(fidelity):
    def run(**keys):
        background = flows((2, 3, "9MB"), type="background")
        energy = WATTS | SITE | keys
        return row(build(SEQUENCED, background, topology=RAILS, fidelity=fidelity, energy=energy))

    found = run()
    seconds = (found["completion_us"] + 40) / 1e6
    joules = (8 * 100 + 4 * 2000) * seconds + 3 * 3 * 40e-6 * (600 - 100)
    assert found["energy_period_s"] == pytest.approx(seconds)
    assert found["energy_joules"] == pytest.approx(1.25 * joules)
    assert run(power_cap="300W").equals(found)


def busy_us(path, **keys):
    """Of all GPUs together, by the joules above idle."""
    found = row(traced(path, RAILS, sections={"energy": WATTS}, **keys))
    assert found["energy_period_s"] == pytest.approx(found["completion_us"] / 1e6)
    above_idle = found["energy_joules"] - 8 * 100 * found["energy_period_s"]
    return pytest.approx(1e6 * above_idle / (600 - 100))


@pytest.mark.parametrize("keys", [{}, {"hosts": [5, 2, 7]}, {"random_hosts": 3}])
def test_each_gpu_of_a_trace_is_busy_for_its_own_computations(tmp_path, keys):
    first = "a: calc 300000; b: send 9b to 1; b requires a"
    second = "a: recv 9b from 0; b: calc 200000; b requires a"
    assert busy_us(goal(tmp_path, first, second, ""), **keys) == 500


def test_computations_that_overlap_keep_a_gpu_busy_once(tmp_path):
    path = goal(tmp_path, "calc 30000; calc 50000 cpu 1; calc 10000", "calc 70000")
    assert busy_us(path) == 50 + 70
    assert row(traced(path, name="j"))["job_j_compute_us"] == 70


def test_all_ranks_that_are_alike_are_busy_though_they_send_nothing(tmp_path):
    assert busy_us(chakra(tmp_path, [compute(0, 40)]), replicate=True, gpus=6) == 6 * 40
    assert busy_us(aicb(tmp_path, "DATA", layer("40000 NONE 0"))) == 8 * 40


@pytest.mark.parametrize(("gpu", "watts"), [("H100", 700), ("H800", 700), ("A100", 400)])
def test_a_simai_file_names_the_card(tmp_path, gpu, watts):
    def scenario(energy):
        trace = {"type": "trace", "file": str(goal(tmp_path, "calc 9000", ""))}
        return from_file(tmp_path, simai(gpu=gpu), trace, energy=energy)

    assert scenario({"idle": "50W", "busy": "200W"}).draw.most_watts == watts
    for card in "a100", "h100":
        said = " ".join(remark.text for remark in foresee(scenario({"card": card})))
        assert ("those of neither" in said) == (card[0] != gpu[0].lower())


def test_an_unfinished_run_has_no_energy_and_one_without_the_key_no_such_columns():
    found = row(job(WATTS | SITE, sections={"time_limit": "1ms"}))
    assert found.filter(regex="_(joules|kwh|watts|period_s)$").isna().sum() == 13
    assert row(job(None)).filter(regex="joules|kwh|watts|period").empty


@pytest.mark.parametrize("fidelity", ["packet", "flow"])
@pytest.mark.parametrize("workload", [training(pipeline=2, jitter="30us"), SEQUENCED])
@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
def test_the_engine_gives_the_replays_numbers(fidelity, workload):
    energy = {"card": "h100", "power_cap": "250W"} | SITE
    sections = {"topology": SMALL}
    if workload["type"] == "training":
        workload = workload | {"model": workload["model"] | {"hidden": 32}, "sequence": 32}
        sections = {"topology": RAILS} | (ADAPTIVE if fidelity == "packet" else {})
    scenario = build(workload, fidelity=fidelity, energy=energy, **sections)
    expected = row(scenario, 3)
    assert expected["energy_joules"] > 0
    if "routing" in sections:
        checked_in_packets(scenario, 3)
    else:
        found = gpuvec.run(scenario, seed=3).iloc[0]
        pd.testing.assert_series_equal(found, expected, check_exact=True)


@pytest.mark.parametrize(
    ("energy", "keys", "text"),
    [
        ({"card": "a100"}, {}, "other_card: the energy model is of the A100"),
        ({"card": "h100"}, {"preset": "gb200-nvl72", "size": 72}, "but the B200 computes"),
        ({"card": "h100"}, {"sections": {"gpu": {"flops": "2PFLOPS"}}}, "that gpu.flops describes"),
        ({"card": "a100"}, {"preset": "dgx-a100"}, "a 250W card, and this one may draw 400W"),
        (WATTS | {"busy": "5kW"}, {}, "capped: a busy GPU is counted at 5000W, above"),
        (WATTS | {"power_cap": "700W"}, {}, "unused: the power_cap never acts"),
        (WATTS | {"power_cap": "233W"}, {}, "unmeasured: no cap was measured"),
        (WATTS | {"power_cap": "400W"}, {}, "on the P100, V100, RTX 6000 and A40"),
        (WATTS | {"power_cap": "400W"}, {}, "best_case: a power_cap keeps servers running"),
    ],
)
def test_remarks_on_a_job(energy, keys, text):
    assert any(text in remark for remark in said(job(energy, **keys)))


def test_remarks_where_there_is_no_job_and_none_where_all_is_known():
    assert not said(job(WATTS | SITE))
    assert len(said(job(WATTS | SITE | {"power_cap": "234W"}))) == 1
    found = "\n".join(said(build(SEQUENCED, energy={"card": "h100", "power_cap": "400W"} | SITE)))
    for text in ("acts only on training jobs", "as if saturated", "counted for every GPU"):
        assert text in found
