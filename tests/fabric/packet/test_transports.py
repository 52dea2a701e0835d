"""The transports against theory, against what they are for, and against other simulators."""

import jax
import numpy as np
import pytest
import roce_agreement
import uec_agreement
from flow_level import replayed, row, rows
from helpers import (
    DATA,
    build,
    covering,
    flows,
    needs_data,
    on_engine,
    on_replay,
    small,
)

import gpuvec
from gpuvec import fabric

DCQCN = {"control": "dcqcn"}
GO_BACK = {"recovery": "go_back_n"}
LEAF = {"leaves": 1, "spines": 1, "hosts_per_leaf": 17}


def incast(size, senders):
    return {"type": "incast", "size": size, "receiver": 0, "senders": f"1-{senders}"}


def test_an_incast_of_255_keeps_its_link_busy_and_loses_nothing():
    topology = {"leaves": 16, "spines": 4, "hosts_per_leaf": 16, "shared_buffer": "4MiB"}
    scenario = build(incast("64KiB", 255), topology=topology, transport=DCQCN)
    result = row(scenario)
    assert result.status == "ok" and result.pauses > 100
    assert result.drops == result.retried_bytes == 0
    assert 255 * 16 * 0.3328 / result.completion_us > 0.95


@pytest.mark.parametrize("count", [2, 16])
def test_long_flows_share_a_link_fairly_under_dcqcn(count):
    scenario = build(incast("1GiB", count), topology=LEAF, transport=DCQCN, time_limit="20ms")
    sent = replayed(scenario).delivered_bytes.astype(float)
    assert sent.sum() ** 2 / (count * (sent**2).sum()) > 0.95
    assert sent.sum() * 8 / 0.02 > 90e9


def test_pauses_slow_a_victim_and_dcqcn_frees_it():
    def victim_us(**keys):
        overrides = {key.replace("__", "."): value for key, value in keys.items()}
        scenario = gpuvec.load("pfc-victim", {"workloads.0.size": "5MiB"} | overrides)
        return row(scenario)["job_victim_completion_us"] - 1000

    alone = victim_us(workloads__0__senders=[1, 2, 3])  # which cross none of its links
    assert alone == pytest.approx(179.4, abs=0.1)
    assert victim_us() > 3 * alone
    assert victim_us(transport__control="dcqcn") < 1.5 * alone


def test_a_connection_keeps_its_rate_from_one_flow_to_the_next(tmp_path):
    """After an incast, host 1 sends alone: on the connection that was slowed, or on a new one."""

    def second_flow_us(connection):
        lines = [
            "1->0 id 1 start 0 size 1000000 send_done_trigger 1",
            "2->0 id 2 start 0 size 1000000 send_done_trigger 1",
            f"1->0 id {connection} trigger 1 size 200000",
            "trigger id 1 barrier count 2",
        ]
        (tmp_path / "two.cm").write_text("\n".join(lines))
        transport = DCQCN | {"ecn": {"low": "8KB", "high": "16KB"}}
        workload = {"type": "flows", "file": "two.cm"}
        outcome = on_replay(small(workload, transport=transport, folder=tmp_path))[1]
        return (outcome.end_ns - outcome.start_ns)[2] / 1000

    assert second_flow_us(3) == pytest.approx(21, abs=1)
    assert second_flow_us(1) > 2 * 21


@pytest.mark.parametrize("loss", [0.002, 0.01])
def test_loss_under_go_back_n_costs_what_its_formula_says(loss):
    """Each loss wastes the N chunks of a round trip, so the time grows by 1 + Np / (1 - p)."""
    sections = {"topology": {"bandwidth": "400Gbps"}, "transport": GO_BACK | {"window": "1MiB"}}
    flow, faults = flows((0, 4, "16MiB")), [{"host": 0, "loss": loss}]
    healthy = row(small(flow, **sections))["completion_us"]
    lossy = rows(small(flow, faults=faults, **sections), range(4))
    chunks = (8 + 4 * 0.0832) / 0.0832
    expected = 1 + chunks * loss / (1 - loss)
    assert lossy["completion_us"].mean() / healthy == pytest.approx(expected, rel=0.15)


def test_spraying_under_go_back_n_sends_most_chunks_again():
    pairs = flows(*((host, 8 + host, "256KiB") for host in range(8)))
    sprayed = {"routing": {"policy": "spray"}}
    selective = row(build(pairs, transport=DCQCN | {"recovery": "selective"}, **sprayed))
    in_order = row(build(pairs, transport=DCQCN, **sprayed))
    assert selective["retried_bytes"] == in_order["drops"] == 0
    assert in_order["retried_bytes"] > 2 * in_order["delivered_bytes"]
    assert in_order["completion_us"] > 3 * selective["completion_us"]


@pytest.mark.parametrize("recovery", ["selective", "go_back_n"])
def test_a_lost_last_chunk_waits_for_a_real_timeout(recovery):
    transport = {"recovery": recovery, "retry_delay": "4.3s"}
    faults = [{"host": 0, "loss": 1, "until": "1us"}]
    sections = {"transport": transport, "faults": faults, "routing": {"detection_delay": "1ms"}}
    scenario = small(flows((0, 4, 4096)), **sections)
    assert on_replay(scenario)[1].end_ns.tolist() == [4_300_009_332]


@pytest.mark.usefixtures("replayed")
def test_a_pause_that_never_ends_is_a_deadlock_that_names_its_links(command):
    storm = '--set faults=[{"host":0,"paused":true,"at":"100us"}] --set time_limit=1h'
    done = command(f"run pfc-victim --seeds 2 --json {storm}")
    assert done.status == 3 and done.out.count('"status": "deadlock"') == 2
    assert "deadlocked behind host0>leaf0" in done.err and "Stalled are host1>leaf0, " in done.err
    assert "leaf1>spine0" in done.err
    assert command(f"sweep pfc-victim --seeds 2 --out stormy {storm}").status == 3
    assert "2 of 2 runs ended in a deadlock" in command("report stormy").err


def test_a_pause_that_will_end_is_no_deadlock():
    faults = [{"host": 4, "paused": True, "until": "2s"}]
    sections = {"topology": {"queue": "pfc"}, "faults": faults}
    assert row(small(flows((0, 4, 4096)), time_limit="1s", **sections))["status"] == "time_limit"
    assert row(small(flows((0, 4, 4096)), **sections))["completion_us"] == 2_000_005.333


def test_dctcp_is_slow_when_sprayed_because_its_first_mark_halves_a_window():
    pairs = flows(*((host, 8 + host, "1MiB") for host in range(8)))

    def completion_us(**transport):
        return row(build(pairs, routing={"policy": "spray"}, transport=transport))["completion_us"]

    assert completion_us(control="ecn") > 1.15 * completion_us()
    gentle = completion_us(control="ecn", ecn={"first_alpha": 0})
    assert gentle == pytest.approx(completion_us(), rel=0.02)


def test_switches_that_pick_their_shortest_queue_avoid_a_slow_uplink():
    def completion_us(router):
        pairs = flows(*((host, 8 + host, "512KiB") for host in range(6)))
        faults = [{"leaf": 0, "spine": 0, "speed": 0.25}]
        return row(build(pairs, routing={"policy": router}, faults=faults))["completion_us"]

    assert completion_us("least_queue") < 0.6 * completion_us("spray")


def test_nsccs_default_buffer_shrinks_on_a_slowed_link_and_a_given_one_does_not():
    def deepest_bytes(**topology):
        sections = {"transport": {"control": "nscc"}, "faults": [{"host": 0, "speed": 0.25}]}
        scenario = small(flows((1, 0, "1MiB")), topology=topology, **sections)
        return row(scenario)["queue_max_bytes"]

    assert deepest_bytes() == pytest.approx(29 * 4160 / 4, abs=4160)
    assert deepest_bytes(buffer=29 * 4160) > 29 * 4160 / 2


def test_a_callers_own_loop_has_room_under_pfc():
    scenario = small(incast("200KB", 5), topology={"queue": "pfc", "shared_buffer": "256KiB"})
    shape, params = fabric.prepare(scenario)

    def run(params):
        return jax.lax.while_loop(
            lambda state: ~fabric.done(shape, params, state),
            lambda state: fabric.step(shape, params, state)[0],
            fabric.init(shape, params, 1),
        )

    with jax.enable_x64(True):
        state = jax.jit(run)(params)
    result = fabric.row(scenario, shape, params, state)
    assert result["pauses"] > 0 and result["digest"] == row(scenario)["digest"]


def test_dcqcn_agrees_with_ns3():
    """The times are ns-3's, from docs/validation.md."""
    theirs = {"A victim, PFC alone": (5016, 6227), "A victim, with DCQCN": (5773, 6864)}
    for name, expected in theirs.items():
        ends = replayed(gpuvec.load(roce_agreement.CASES[name])).end_ns / 1000
        assert (ends.mean(), ends.max()) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("name", ["One flow", "15 to 1"])
def test_nscc_agrees_with_uet_htsim_on_16_hosts(name):
    case = uec_agreement.cases(DATA / "uet")[name]
    assert row(gpuvec.load(case.scenario())).completion_us == pytest.approx(case.their_us, rel=0.05)


@needs_data
@pytest.mark.slow
def test_nscc_agrees_with_uet_htsim_on_1024_hosts(optimized):
    cases = dict(list(uec_agreement.cases(DATA / "uet").items())[2:8])
    scenarios = {name: gpuvec.load(case.scenario()) for name, case in cases.items()}
    times = {}
    for name, scenario in scenarios.items():
        family = covering([scenario]).family
        alike = [x for x in scenarios.values() if covering([x]).family == family]
        shape = covering(alike, {"slots": 6})  # or they would grow
        rough = cases[name].faults or cases[name].router == "ecmp"
        outcome = on_engine(scenario, range(1, 5 if rough else 2), shape, block=1)
        times[name] = np.mean(outcome.end_ns.max(axis=1)) / 1000
        assert times[name] == pytest.approx(cases[name].their_us, rel=0.1 if rough else 0.05)
    assert times["Permutation, REPS"] < times["Permutation, oblivious"]
    assert times["Permutation, oblivious"] < times["Permutation, one path"]
    assert times["8 slow links, REPS"] < times["8 slow links, oblivious"]
