"""The program that `gpuvec export` chooses, its command, and the warnings that go with it."""

import json
import re
import warnings
from pathlib import Path

import pytest
from helpers import build, flows

from gpuvec import InputError
from gpuvec.fabric.formats.export import export_files

FLOW = flows((0, 9, 2**16))
RING = {"type": "ring_all_reduce", "size": "64KiB", "hosts": [0, 8]}
NSCC = {"transport.control": "nscc"}
PFC = {"topology.queue": "pfc"}
DCQCN = {"transport.control": "dcqcn"}
DROP = {"topology.queue": "drop"}
SPRAY, REPS, LEAST = ({"routing.policy": name} for name in ("spray", "reps", "least_queue"))
ADAPTIVE = {"routing.policy": "adaptive"}
UNDER_ALL_PFC = ("seed: ", "topology.shared_buffer: htsim_roce shares no memory")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(settings, workload=FLOW, unit=None):
    """The command, and the warnings."""
    sections = {"time_limit": "1ms"}
    for path, value in settings.items():
        *parents, key = path.split(".")
        section = sections
        for parent in parents:
            section = section.setdefault(parent, {})
        section[key] = value
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scenario = build(workload, folder=Path(), **sections)
        caught.clear()
        command = export_files(scenario, 7, Path(), unit)
    return command, [str(each.message).removeprefix("test.json: ") for each in caught]


def particular(settings, workload=FLOW, unit=None):
    return [w for w in exported(settings, workload, unit)[1] if not w.startswith(UNDER_ALL_PFC)]


def test_nscc_is_for_htsim_uec():
    assert exported(NSCC | SPRAY) == (
        "htsim_uec -nodes 32 -topo test.topo -tm test.cm -linkspeed 100000 -sender_cc_only "
        "-sack_threshold 0 -mtu 4160 -q 29 -ecn 6 22 -target_q_delay 6.999 -qa_gate 3 "
        "-strat ecmp_host -load_balancing_algo oblivious -paths 128 -seed 7 -end 1000",
        [],
    )


def test_pfc_is_for_htsim_roce():
    command, [seed, memory] = exported(PFC | {"topology.shared_buffer": "2MiB"})
    assert command == (
        "htsim_roce -nodes 32 -topo test.topo -tm test.cm -linkspeed 100000 -mtu 4096 "
        "-queue_type lossless_input -q 1568 -pfc_thresholds 34 37 -strat ecmp_host -paths 1 "
        "-seed 7 -end 1000"
    )
    assert seed.startswith("seed: ")
    assert re.match("topology.shared_buffer: .* above 37 packets and resumes below 34", memory)


@pytest.mark.parametrize(("targets", "low"), [(5, 30), (31, 19)])
def test_a_host_is_not_resumed_within_a_packet(targets, low):
    """Which aborts htsim_roce. The more ports it sends to, the sooner its packets have left."""
    fan_out = flows(*((0, 1 + host, 4096) for host in range(targets)))
    command, _ = exported(PFC | {"topology.shared_buffer": "2MiB"}, fan_out)
    assert f"-pfc_thresholds {low} 37 " in command


@pytest.mark.parametrize("settings", [NSCC, PFC])
def test_a_queue_in_the_command_is_not_in_the_file(settings):
    """Either program would take it for a duplicate, and stop."""
    assert not particular(settings | {"topology.buffer": "3GiB"})
    assert "Queue_" not in Path("test.topo").read_text()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (NSCC, "htsim_uec .* oblivious -paths 1 "),
        (NSCC | {"routing.queue_pairs": 4}, "oblivious -paths 4 "),
        (NSCC | SPRAY | {"routing.entropies": 16}, "oblivious -paths 16 "),
        (NSCC | REPS, "-load_balancing_algo reps -paths 8192 "),
        (NSCC | LEAST, "-strat ecmp_ar -ar_granularity packet "),
        (NSCC | DROP, "-q 145 -disable_trim -ecn 6 22 -target_q_delay 9.332 "),
        (NSCC | {"topology.buffer": 41_700}, "-q 10 -ecn 2 8 "),
        (NSCC | {"transport.ecn.low": 0, "transport.ecn.high": 8320}, "-ecn 0 2 "),
        (NSCC | {"transport.nscc.target_rtts": 0.5}, "-target_q_delay 4.666 "),
        (NSCC | {"transport.nscc.quick_adapt": 0.5}, "-qa_gate 1 "),
        (NSCC | {"transport.window": "1MiB"}, "-mtu 4160 -q "),
        (NSCC | {"topology.leaves": 128}, "-nodes 1024 "),
        (PFC | {"topology.pfc.alpha": 1, "topology.pfc.resume": "80KiB"}, r"thresholds 3997 4007"),
        ({"topology.queue": "trim"}, "htsim_ndp .* -cwnd 32 -q 0 "),
        (LEAST, "htsim_ndp .* -strat ecmp_ar -ar_granularity packet "),
        (SPRAY | {"routing.entropies": 6}, "htsim_ndp .* -strat ecmp_host -paths 6 "),
    ],
)
def test_what_carries_over(settings, words):
    assert re.search(words, exported(settings)[0])
    assert not [w for w in particular(settings) if "LOSSLESS" not in w]


@pytest.mark.parametrize(
    ("settings", "words", "keys"),
    [
        (NSCC | {"routing.queue_pairs": 3}, "-paths 4 ", "routing.queue_pairs"),
        (NSCC | SPRAY | {"routing.entropies": 2**16}, "-paths 8192 ", "routing.entropies"),
        (NSCC | REPS | DROP, " reps_legacy ", "routing.policy"),
        (NSCC | REPS | {"routing.remembered": 4}, " reps ", "routing.remembered"),
        (NSCC | ADAPTIVE, "-ar_granularity flow ", "routing.policy"),
        (NSCC | {"transport.ecn.high": "1MiB"}, "-q 29 -ecn 6 29 ", "transport.ecn.high"),
        (NSCC | {"transport.ecn.pmax": 0.5}, "", "transport.ecn.pmax"),
        (NSCC | {"transport.nscc.max_bdps": 1}, "-cwnd 28 ", "transport.nscc.max_bdps"),
        (NSCC | {"transport.nscc.quick_adapt": 0.1}, "6.999 -strat", "transport.nscc.quick_adapt"),
        (NSCC | {"transport.nscc.quick_adapt": 0}, "6.999 -strat", "transport.nscc.quick_adapt"),
        (NSCC | {"transport.window": "16KiB"}, "-cwnd 4 ", "transport.window"),
        (NSCC | {"transport.retry_delay": "1ms"}, "", "transport.retry_delay"),
        (NSCC | DROP | {"topology.buffer": "128KiB"}, "-q 31 ", "transport.retry_delay"),
        (NSCC | DROP | {"transport.recovery": "go_back_n"}, "", "transport.recovery"),
        (NSCC | {"transport.header": 0}, "-mtu 4160 ", "transport.header"),
        (NSCC | {"topology.leaves": 129}, "", "topology"),
        (NSCC | {"faults": [{"spine": 1}]}, "", "faults"),
        (DCQCN, "htsim_roce", "transport.control"),
        (DCQCN | SPRAY, "-strat ecmp_rr ", "routing.policy transport.control"),
        (PFC | LEAST, "-strat ecmp_ar -seed", "routing.policy transport.recovery"),
        (PFC | {"routing.queue_pairs": 2}, "-paths 1 ", "routing.queue_pairs transport.recovery"),
        (PFC | {"transport.window": "32KiB"}, "", "transport.window"),
        (PFC | {"transport.retry_delay": "1ms"}, "", "transport.retry_delay"),
        (PFC | {"topology.shared_buffer": "20KiB"}, "thresholds 1 4 ", "topology.pfc.headroom"),
        (PFC | {"topology.shared_buffer": "1GiB"}, "", "topology.shared_buffer"),
        (DCQCN | DROP, "htsim_ndp .* -cwnd 28 ", "transport.control transport.recovery"),
        (SPRAY | {"routing.entropies": 2**16}, "-paths 10000 ", "routing.entropies"),
    ],
)
def test_what_does_not_carry_over_is_named(settings, words, keys):
    command, warned = exported(settings)[0], particular(settings)
    assert re.search(words, command)
    assert [warning.split(":")[0] for warning in warned] == keys.split()
    assert set(re.findall(r"htsim_\w+", " ".join(warned))) <= {command.split()[0]}


def test_htsim_uec_gets_the_least_of_unequal_buffers():
    exported({})
    Path("in.topo").write_text(
        Path("test.topo").read_text().replace("Queue_Up 131072", "Queue_Up 41600")
    )
    command, warned = exported(NSCC | {"topology.file": "in.topo"})
    assert "-q 10 -ecn 2 8 " in command
    keys = [warning.split(":")[0] for warning in warned]
    assert keys == ["topology.buffer", "transport.ecn.low", "transport.ecn.high"]


@pytest.mark.parametrize(
    ("settings", "workload", "message"),
    [
        (NSCC, flows((0, 9, 5000)), None),
        (PFC, flows((0, 9, 5000)), "htsim_roce fills up the last packet"),
        (NSCC, FLOW | {"start": "2us"}, None),
        (NSCC, FLOW | {"start": "2500ns"}, "htsim_uec rounds the start of 1 flow down"),
        (PFC, FLOW | {"start": "2us"}, "htsim_roce starts every flow .* up to 2 ?us is left out"),
        (NSCC, flows((0, 9, 2**31)), "uet-htsim will refuse the size"),
        (NSCC, RING, "hashes each flow anew.*; spray compares"),
        (PFC, RING, "hashes each flow anew.* otherwise$"),
        (NSCC | REPS, RING, None),
        (NSCC | LEAST, RING, None),
    ],
)
def test_each_program_has_its_own_caveats_on_flows(settings, workload, message):
    warned = particular(settings, workload)
    assert len(warned) == bool(message)
    assert all(re.match(f"workloads.0: .*{message}", warning) for warning in warned)


@pytest.mark.parametrize(
    ("settings", "unit", "start", "misread"),
    [
        ({}, None, "2000000", False),
        (NSCC, None, "2", False),
        (NSCC, "us", "2", False),
        (NSCC, "ps", "2000000", True),
        (PFC, None, "2000000", False),
        (PFC, "us", "2", False),
    ],
)
def test_starts_are_in_the_programs_unit_unless_one_is_given(settings, unit, start, misread):
    _, warned = exported(settings, FLOW | {"start": "2us"}, unit)
    assert f" start {start} size" in Path("test.cm").read_text()
    assert any(warning.startswith("--start-unit") for warning in warned) == misread


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (NSCC | PFC, "no htsim program has both topology.queue 'pfc' and transport.control 'nscc'"),
        (REPS, "routing.policy: htsim_ndp has nothing like the router 'reps'"),
        (REPS | PFC, "routing.policy: htsim_roce has nothing like the router 'reps'"),
    ],
)
def test_what_no_program_has_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        exported(settings)
    assert not list(Path().iterdir())


def test_the_command_line_follows_the_program(command):
    content = {"transport": {"control": "nscc"}, "workloads": [FLOW | {"start": "2us"}]}
    Path("x.json").write_text(json.dumps(content))
    done = command("export x.json --out a")
    assert done.out.startswith("htsim_uec ")
    assert "To run it in uet-htsim:" in done.err
    assert " start 2 size" in Path("a/x.cm").read_text()
