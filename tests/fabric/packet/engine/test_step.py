"""What other simulators hang or abort on, and faults and jobs, on the engine."""

import json
import re
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import build, checked, covering, flows, replayed_rows, small
from scipy.stats import binomtest

import gpuvec
from gpuvec.fabric.packet.engine import driver
from gpuvec.studies.variants import changed

US, CHUNK, WIRE_BYTES = 1000, 4096, 4160
WIRE_NS = WIRE_BYTES * 8 / 100  # at the default 100 Gb/s

eight_hosts = partial(build, topology={"leaves": 2, "spines": 2, "hosts_per_leaf": 4})


def across(hosts, size):
    """From each host of the first of two leaves to its like on the second."""
    return flows(*((host, hosts // 2 + host, size) for host in range(hosts // 2)))


@cache
def hard_cases():
    """They share one compilation."""
    uneven = {"topology.bandwidth": "10Gbps", "topology.uplink_bandwidth": "40Gbps"}
    vast = {"topology.bandwidth": "100Tbps", "topology.buffer": "256MiB"}
    vast["transport"] = {"chunk": "16MiB", "window": "128MiB"}
    in_turn = [
        {"type": "ring_all_reduce", "size": "1MiB", "hosts": [4, 5, 6, 7]},
        {"type": "all_gather", "size": "1MiB", "hosts": [*range(8)]},
    ]
    return {
        "crowd": eight_hosts(flows(*((1 + n % 7, 0, 8 * CHUNK) for n in range(1000)))),
        "slow hosts": changed(eight_hosts({"type": "all_to_all", "size": 70 * CHUNK}), uneven),
        "13 GB": changed(
            eight_hosts({"type": "ring_all_reduce", "size": "13GB", "hosts": [0, 4, 5]}), vast
        ),
        "ranks change": eight_hosts({"type": "sequence", "steps": in_turn}),
        "lossy": eight_hosts(
            across(8, "4MiB"),
            transport={"window": "24KiB"},  # a buffer holds all four, so every drop is a loss
            faults=[{"links": "all", "loss": 0.001}],
        ),
        "last chunk": eight_hosts(
            flows((0, 1, 4 * CHUNK + 100)), faults=[{"host": 0, "at": "1us", "until": "2us"}]
        ),
    }


def conserving(name):
    """The outcomes of a hard case, which are the replay's, and in which every byte arrived once."""
    scenario = hard_cases()[name]
    outcomes = checked(scenario, shape=covering(hard_cases().values()))
    assert (outcomes.end_ns > 0).all() and (outcomes.delivered_bytes == scenario.tasks.size).all()
    return outcomes


def test_a_thousand_flows_into_one_host():
    outcomes = conserving("crowd")
    assert (outcomes.end_ns.max(axis=1) > 8000 * WIRE_NS).all()
    assert (outcomes.retried_bytes.sum(axis=1) == CHUNK * outcomes.dropped.sum(axis=1)).all()
    assert outcomes.dropped.any(axis=1).all()


def test_slow_hosts_under_fast_uplinks():
    assert (conserving("slow hosts").end_ns.max(axis=1) > 70 * 10 * WIRE_NS).all()


def test_a_collective_of_13_gb():
    delivered = conserving("13 GB").delivered_bytes
    assert delivered.min() > 2**32 and (delivered.sum(axis=1) == 2 * 2 * 13 * 10**9).all()


def test_an_all_gather_on_all_ranks_waits_for_an_all_reduce_on_some():
    outcomes, senders = conserving("ranks change"), hard_cases()["ranks change"].tasks.src
    reducing = 6 * 4  # steps of four flows
    assert set(senders[:reducing]) == {4, 5, 6, 7} and set(senders[reducing:]) == {*range(8)}
    reduced = outcomes.end_ns[:, :reducing].max(axis=1)
    assert (outcomes.start_ns[:, reducing:].min(axis=1) == -(-reduced // US) * US).all()
    assert (outcomes.delivered_bytes.sum(axis=1) == (6 + 7) * 2**20).all()


def test_every_link_loses_one_chunk_in_a_thousand():
    dropped = conserving("lossy").dropped
    assert binomtest(dropped.sum(), 2 * 4 * 1024 * 4, 0.001).pvalue > 0.001  # seeds, flows, links


def test_a_flow_loses_its_last_chunk():
    assert conserving("last chunk").retried_bytes.tolist() == [[100], [100]]


def cut_off():
    """Host 0 is gone for good, and a flow between two others starts nearly an hour later."""
    traffic = flows((0, 2, "1MiB"), (3, 5, CHUNK, "3599s"), (4, 0, "1MiB"))
    return small(traffic, faults=[{"host": 0, "at": "10us"}], time_limit="1h")


def on_long_links():
    return small(flows((0, 2, CHUNK)), topology={"uplink_delay": "10ms"})


@pytest.fixture(scope="module")
def stepped():
    """The row of either scenario after so many steps, by which it must have ended."""
    scenarios = {make: make() for make in (cut_off, on_long_links)}
    shape, params = gpuvec.fabric.prepare_all(list(scenarios.values()))

    @jax.jit
    def after(count, params):
        def once(_, state):
            return gpuvec.fabric.step(shape, params, state)[0]

        return jax.lax.fori_loop(0, count, once, gpuvec.fabric.init(shape, params, 1))

    def row(make, count):
        own = params[list(scenarios).index(make)]
        with jax.enable_x64(True):
            state = after(count, own)
        return gpuvec.fabric.row(scenarios[make], shape, own, state)

    return row


def test_an_idle_hour_takes_a_few_steps(stepped):
    row = stepped(cut_off, 100)
    assert (row["status"], row["unfinished_flows"]) == ("time_limit", 2)


def test_a_chunk_on_long_links_takes_a_few_steps(stepped):
    row = stepped(on_long_links, 16)
    assert row["completion_us"] == pytest.approx(2 * 20_002 + 4 * 0.333)
    assert row["digest"] == replayed_rows(on_long_links(), [1])["digest"][0]


@pytest.mark.own_programs
def test_long_columns_are_narrow_and_give_the_same(monkeypatch):
    monkeypatch.setattr("gpuvec.fabric.packet.engine.params._LONG_COLUMN", 0)
    few, more = (small({"type": "ring_all_reduce", "size": size}) for size in (60_000, 9_000_001))
    shape = covering([few, more])
    specs = driver.Driver(few).params(shape).flows
    assert (specs.start.held.ndim, specs.dst.held.dtype) == (0, np.int8)
    assert specs.size.held.dtype == np.int32  # for the other, whose flows differ in size
    checked(few, [1], shape, block=1)


def test_a_host_that_is_cut_off_ends_at_the_time_limit_with_its_flows_named(command):
    Path("cut.json").write_text(json.dumps(cut_off().document.content))
    status, out, err = command("run cut.json --json")
    row, said = json.loads(out), " ".join(err.split())
    assert (status, row["status"], row["unfinished_flows"]) == (3, "time_limit", 2)
    assert re.findall(r"flow \d+ \(.*?\)", said) == ["flow 0 (host 0 to 2)", "flow 2 (host 4 to 0)"]
    assert "whether a fault cuts them off" in said
    assert row["digest"] == replayed_rows(cut_off(), [1]).digest.item()


TRAINING = {
    "type": "sequence",
    "name": "train",
    "random_hosts": 4,
    "start": "7us",
    "repeat": 2,
    "steps": [
        {"type": "compute", "time": "30us"},
        {"type": "moe", "size": "400KiB", "skew": 2},
        {"type": "compute", "time": "50us"},
    ],
}


def test_a_step_includes_the_computation_at_both_its_ends():
    def row(before, after):
        steps = [{"type": "compute", "time": before}, {"type": "all_to_all", "size": "1MiB"}]
        steps.append({"type": "compute", "time": after})
        job = {"type": "sequence", "name": "j", "hosts": [0, 1], "start": "7us", "repeat": 3}
        return replayed_rows(small(job | {"steps": steps}), [1]).iloc[0]

    plain, computing = row(0, 0), row("30us", "50us")
    assert plain.job_j_step_us == pytest.approx((plain.job_j_completion_us - 7) / 3)
    assert computing.job_j_step_us == pytest.approx(plain.job_j_step_us + 30 + 50)
    assert computing.job_j_completion_us == pytest.approx(plain.job_j_completion_us + 3 * 80 - 50)
    assert computing.bus_bandwidth_gbytes_per_s == plain.bus_bandwidth_gbytes_per_s


def test_settings_are_swept_and_a_job_is_reported(command):
    scenario = small(TRAINING)
    Path("train.json").write_text(json.dumps(scenario.document.content))
    grid = {"transport.window": ["16KiB", "96KiB"], "transport.header": [0, 64]}
    rows = gpuvec.sweep("train.json", 3, out="swept", grid=grid)
    assert rows.digest.nunique() == 4 * 3
    for values, found in rows.groupby(list(grid)):
        point = changed(scenario, dict(zip(grid, values, strict=True)))
        expected, found = replayed_rows(point, [1, 2, 3]), found.reset_index()
        columns = ["digest", "drops", *expected.filter(like="job_train_")]
        assert len(columns) == 5
        pd.testing.assert_frame_equal(found[columns], expected[columns], check_dtype=False)
    queues = rows.groupby("transport.window").queue_mean_bytes.mean()
    assert queues["16KiB"] < queues["96KiB"]

    done = command("report swept --metric job_train_step_us")
    assert done.status == 0 and "Step time of train" in done.out
    summary = pd.read_csv("swept/_report/summary.csv").query("metric == 'job_train_step_us'")
    means = rows.groupby(list(grid)).job_train_step_us.mean()
    assert sorted(summary["mean"]) == pytest.approx(sorted(means))
