"""Scenario files: what they mean, and what is said when they are wrong."""

import json
import random
import re
from copy import deepcopy

import pytest
from helpers import ROOT, flows

import gpuvec
from gpuvec.fabric.model import keys as schema
from gpuvec.fabric.workloads import keys
from gpuvec.inputs.document import bundled
from gpuvec.inputs.schema import Section

RING = {"type": "ring_all_reduce", "size": "1MiB"}


def test_overrides_reach_nested_keys_list_entries_and_defaults():
    changes = {"topology.buffer": "1MiB", "workloads.0.size": 160, "routing.score.queue": 2}
    scenario = gpuvec.load("congested", changes | {"topology.uplink_bandwidth": "400Gbps"})
    assert set(scenario.network.buffers) == {0, 2**20}
    assert scenario.network.host_rate == 10**11
    assert scenario.network.rates_up(1).tolist() == [4 * 10**11] * 4
    assert set(scenario.tasks.size) == {10} and scenario.routing.score.queue == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"topology.bufer": 1}, "topology: unknown key 'bufer'; did you mean 'buffer'"),
        ({"Topology": {}}, "unknown key 'Topology'; did you mean 'topology'"),
        ({"workloads.0.sise": 1}, "workloads.0: unknown key 'sise'; did you mean 'size'"),
        ({"workloads.0.type": "allreduce"}, "workloads.0.type: .* did you mean 'ring_all_reduce'"),
        ({"workloads.0": {"size": 1}}, "workloads.0.type: this key is required"),
        ({"workloads.0": {"type": "incast"}}, "workloads.0.size: this key is required"),
        ({"topology.delay": 1}, "topology.delay: 1 has no unit; write a time like '1us'"),
        ({"topology.delay": 0}, "topology.delay: 0 is out of range; use 1ns to"),
        ({"topology.uplink_bandwidth": 100}, "topology.uplink_bandwidth: 100 has no unit"),
        ({"topology.uplink_bandwidth": ["1Gbps", 2]}, "topology.uplink_bandwidth.1: 2 has no unit"),
        ({"topology.uplink_bandwidth": ["1Gbps"] * 2}, "2 rates for 4 spines"),
        ({"topology.buffer": "4KiB"}, r"topology.buffer: 4096 B is smaller than a chunk .*4160 B"),
        ({"topology.leaves": True}, "topology.leaves: true is not a number"),
        ({"topology.leaves": 2.5}, "topology.leaves: 2.5 should be a valid integer"),
        ({"topology.spines": 1024}, "1,028 ports on a leaf, and the limit is 1,024"),
        ({"topology.file": "x.topo"}, "topology.leaves: 'file' gives this too"),
        ({"transport.window": "1KiB"}, "transport: the window .* is smaller than a chunk"),
        ({"transport.control": "pfc"}, "transport.control: 'pfc' is not supported"),
        ({"transport.ecn": {"low": 9, "high": 8}}, "transport.ecn: 'low' .* is above 'high'"),
        (
            {"transport": {"control": "ecn", "chunk": 1, "window": 2**30 + 1}},
            "transport: under ecn, a window holds at most 1,073,741,824 chunks",
        ),
        ({"topology.core_delay": "1us"}, "topology.core_delay: there are no cores"),
        ({"topology.pods": 2, "topology.cores": 6}, "topology.cores: 6 cannot be shared evenly"),
        ({"routing.policy": "adaptiv"}, "routing.policy: .* did you mean 'adaptive'"),
        ({"routing.weights": [1, 2]}, "routing.weights: 2 weights for 4 spines"),
        ({"routing.weights": [0] * 4}, "routing.weights: all are 0"),
        ({"routing.hysteresis": 30}, "routing.hysteresis: 30 should be less than or equal to 1"),
        ({"workloads.0.hosts": [0, 16]}, "workloads.0.hosts: host 16 is out of range; use 0 to 15"),
        ({"workloads.0.hosts": [0, 1, 0]}, "workloads.0.hosts: host 0 is named twice"),
        ({"workloads.0": flows((0, 99, 1))}, "workloads.0.flows.0: host 99 is out of range"),
        ({"workloads.0": flows((3, 3, 1))}, "workloads.0.flows.0: host 3 sends to itself"),
        ({"workloads.0": {"type": "incast", "size": 1, "senders": [0]}}, "host 0 is the receiver"),
        ({"buffer": "1MiB"}, "unknown key 'buffer'; did you mean 'topology.buffer'"),
        ({"topology.uplink_bandwidth": "1Gbps,2Gbps"}, "should be a list, in .brackets"),
        ({"topology.buffer": None}, "topology.buffer: null is not a size"),
        ({"workloads.0": flows((0, 1, 0))}, "workloads.0.flows.0.size: 0 is out of range"),
        ({"workloads.0": {"type": "flows"}}, "give either 'flows', a list, or 'file'"),
        ({"workloads.0.rounds": 10**9}, r"flows would need about .*TiB of memory, and the limit"),
        ({"workloads": []}, "workloads: too few entries"),
        ({"workloads.3.size": 1}, "cannot set 'workloads.3.size': workloads is a list of 1"),
        ({"faults": [{"spine": 4}]}, "faults.0.spine: there is no spine 4; use 0 to 3"),
        ({"faults": [{"core": 0}]}, "faults.0.core: there is no core 0; this fabric has two tiers"),
        ({"faults": [{"host": 0, "leaf": 1}]}, "faults.0: no link fits host 0 and leaf 1"),
        ({"faults": [{"at": "2us", "until": "1us"}]}, "faults.0: 'until' is not after 'at'"),
        ({"kind": "pools"}, "did you mean 'pool'"),
        ({"version": 2, "new_key": 1}, "version: this gpuvec reads format 1"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_fault_is_named_with_its_key(changes, message):
    with pytest.raises(gpuvec.InputError, match=f"^congested: .*{message}"):
        gpuvec.load("congested", changes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"seed": 1,\n}', "line [23], column .*not valid JSON"),
        (b"", "line 1, column 1: not valid JSON"),
        (b"[]", "a scenario is one JSON object"),
        (b'{"seed": 1, "seed": 2}', "the key 'seed' appears twice"),
        (b"[" * 100_000, "nested too deeply"),
        ("{}".encode("utf-16"), "save the file as UTF-8"),
    ],
    ids=range(6),
)
def test_a_broken_file_is_named(tmp_path, content, message):
    (tmp_path / "s.json").write_bytes(content)
    with pytest.raises(gpuvec.InputError, match=rf"s\.json.*{message}"):
        gpuvec.load(tmp_path / "s.json")


def test_a_file_as_windows_saves_it(tmp_path):
    content = {"routing": {"policy": "ECMP"}, "workloads": [RING | {"type": "Ring_All_Reduce"}]}
    text = json.dumps(content, indent=1).replace("\n", "\r\n")
    (tmp_path / "s.json").write_bytes(text.encode("utf-8-sig"))
    scenario = gpuvec.load(tmp_path / "s.json")
    assert (scenario.name, scenario.routing.policy, len(scenario.tasks)) == ("s", "ecmp", 62 * 32)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("congestd", "did you mean 'congested'"),
        ("missing.json", "cannot read it"),
        ("perm.cm", "not a scenario; name it in one"),
    ],
)
def test_a_scenario_that_is_not_there(name, message):
    with pytest.raises(gpuvec.InputError, match=message):
        gpuvec.load(name)


def test_a_start_past_the_time_limit_is_warned_of():
    with pytest.warns(gpuvec.InputWarning, match="starts at 200ms, .* time_limit of 100ms"):
        gpuvec.load("incast", {"workloads.0.start": "200ms"})


@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
def test_any_value_anywhere_gives_a_scenario_or_a_clean_error():
    def paths(node, above=""):
        entries = node.items() if isinstance(node, dict) else enumerate(node)
        for key, value in entries:
            yield f"{above}{key}"
            if isinstance(value, dict | list):
                yield from paths(value, f"{above}{key}.")

    odd = [
        None,
        True,
        -1,
        0,
        2,
        10**30,
        1.5,
        float("inf"),
        "",
        "x",
        "1h",
        "1TiB",
        [],
        [[]],
        {},
        [0],
    ]
    rng, loaded, untried = random.Random(0), 0, {}
    for name, path in bundled().items():
        if name == "llama-16k":  # which takes a second to load, and has the keys of the other jobs
            continue
        for key in paths(json.loads(path.read_text())):
            # Most keys are in many scenarios, which take up the values where the last left off.
            left = untried.setdefault(key, rng.sample(odd, len(odd)))
            for value in [left.pop() for _ in left[:5]]:
                try:
                    gpuvec.load(name, {key: deepcopy(value)})
                    loaded += 1
                except gpuvec.InputError as error:
                    assert str(error).startswith(f"{name}: ") and "\n" not in str(error)
    assert loaded > 20


@pytest.mark.parametrize(
    ("module", "pages"), [(schema, ["scenarios"]), (keys, ["workloads", "training"])]
)
def test_the_reference_lists_every_key(module, pages):
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)
    words = set(re.findall(r"`(?:\w+\.)?([a-z_]+)`", text))
    sections = [x for x in vars(module).values() if isinstance(x, type) and issubclass(x, Section)]
    assert {key for section in sections for key in section.model_fields} <= words
