"""Input past each limit of docs/limits.md is refused, before the work that it would take."""

import json
import tracemalloc
from functools import reduce

import pytest
from reader_samples import SAMPLES

import gpuvec
from gpuvec import InputError
from gpuvec.fabric.formats import aicb, cm_file
from gpuvec.fabric.model import faults
from gpuvec.fabric.workloads import poisson
from gpuvec.inputs import document
from gpuvec.studies.report.json_lines import read_lines
from gpuvec.studies.runs import plan_runs
from gpuvec.studies.sweeps.experiment import plan_experiment

FLOW = {"type": "flows", "flows": [{"src": 0, "dst": 1, "size": 1}]}
MOE = {"type": "moe", "size": 1000, "hosts": [0, 1], "experts_per_host": 256}
FILE_LIMITS = {
    "64MiB": ["fabric.json", "groups.json", "table.csv", "raw.csv"],
    "256MiB": ["flows.cm", "topology.txt", "flow.txt", "smi.csv", "dmon.log"],
    "512MiB": ["ranks.goal", "layers.txt"],
    "1MiB": ["clos.topo", "model.json"],
    "4MiB": ["sizes.csv", "config.json"],
    "1GiB": ["jobs.csv"],
    "16MiB": ["nodes.csv"],
    "256KiB": ["omnetpp.ini"],
    "2GiB": ["rows.jsonl"],
}


def sequence(*steps, **keys):
    return {"type": "sequence", "steps": list(steps), **keys}


def nested(levels):
    return reduce(lambda inner, _: [inner], range(levels), 0)


@pytest.fixture
def load(tmp_path):
    def load(**content):
        (path := tmp_path / "mine.json").write_text(json.dumps(content))
        return gpuvec.load(path)

    return load


@pytest.mark.parametrize(
    ("name", "limit"), [(name, limit) for limit, names in FILE_LIMITS.items() for name in names]
)
def test_a_file_one_byte_too_large(name, limit, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate(int(limit[:-3]) * 1024 ** " KMG".index(limit[-3]) + 1)  # takes no room
    with pytest.raises(InputError, match=f"{name}: larger than the limit of {limit}; use"):
        SAMPLES[name].read(tmp_path / name)


FABRICS = {
    "topology.leaves: 1025 should be .* 1024": {"topology": {"leaves": 1025}},
    "1,025 ports on a leaf": {"topology": {"spines": 1, "hosts_per_leaf": 1024}},
    "links, and the limit is 4,194,304": {"topology": {"pods": 1024, "leaves": 32, "spines": 64}},
    "uplink_bandwidth: too many .* 1,024": {"topology": {"uplink_bandwidth": ["1Gbps"] * 1025}},
    "routing.weights: too many .* 1,024": {"routing": {"weights": [1] * 1025}},
    "time_limit: .* use 1ns to 1h": {"time_limit": "3601s"},
    "faults: too many .* 1,000": {"faults": [{"spine": 0}] * 1001},
    "workloads: too many .* 10,000": {"workloads": [{}] * 10_001},
    "100,001 steps, and the limit is 100,000": {
        "workloads": [sequence(sequence(*[{}] * 50_000)), sequence(*[{}] * 50_000)]
    },
    "nested too deeply; use at most 8": {
        "workloads": [reduce(lambda inner, _: sequence(inner), range(9), FLOW)]
    },
    "nested too deeply; use at most 32": {"description": nested(32)},
    "description: .* should be a valid string": {"description": nested(31)},
    "10,000,002 flows .* limit is 10,000,000": {"workloads": [MOE | {"rounds": 5_000_001}]},
    "workloads.0: 51,200,000 experts drawn .*, and the limit is 50,000,000": {
        "workloads": [sequence(MOE | {"rounds": 100}, repeat=1000)]
    },
}
POOLS = {
    "hosts: 16,385 of them": {"hosts": [{"count": 16_384}, {}]},
    "hosts: too many .* 16,384": {"hosts": [{"count": 0}] * 16_385},
    "clients: too many .* 16,384": {"clients": [{"count": 0}] * 16_385},
    "background: too many .* 16,384": {"background": [{"count": 0}] * 16_385},
    "buses: too many .* 4,096": {"network": {"buses": [{"vlan": 1}] * 4097}},
    "faults: too many .* 100,000": {"faults": [{"host": 0}] * 100_001},
    "GPUs, and the limit is 262,144": {"hosts": [{"count": 33, "gpus": 8192}]},
    "jobs are expected .* 10,000,000": {"clients": [{"interarrival": "1us"}]},
    "beacons .* 20,000,000": {"hosts": [{"beacon_interval": "1us", "vlan": 1}]},
    "failures .* 20,000,000": {"hosts": [{"mtbf": "1us", "mttr": "1us"}]},
    "kinds of flow, and the limit is 1,000": {
        "background": [{"packet_size": 1 + size} for size in range(1001)]
    },
    "time_limit: .* to 7300d": {"time_limit": "7301d"},
}


@pytest.mark.parametrize("said", [*FABRICS, *POOLS])
def test_a_scenario_past_a_limit(load, said):
    base = {"workloads": [FLOW]} if said in FABRICS else {"hosts": [{}]}
    with pytest.raises(InputError, match=f"mine.json: .*{said}"):
        load(**base | (FABRICS | POOLS)[said])


def test_the_deepest_sequence_is_within_the_limit_on_nesting(load):
    deepest = reduce(lambda inner, _: sequence(inner), range(8), FLOW)
    assert len(load(workloads=[deepest]).tasks) == 1


@pytest.mark.parametrize("setting", [{"description": nested(5000)}, {"a." * 5000 + "a": 1}])
def test_a_setting_nested_too_deeply(setting):
    with pytest.raises(InputError, match=r"cannot set .* nested too deeply"):
        gpuvec.load("incast", setting)


def test_values_are_counted_before_they_are_parsed(tmp_path):
    (path := tmp_path / "mine.json").write_text("[" + "0," * document.MAX_VALUES)
    with pytest.raises(InputError, match="values, and the limit is 5,000,000"):
        gpuvec.load(path)


def test_a_matrix_with_no_header_has_its_flows_counted_first(tmp_path, monkeypatch):
    monkeypatch.setattr(cm_file, "MAX_TASKS", 2)
    with pytest.raises(InputError, match="3 flows, and the limit is 2"):
        SAMPLES["flows.cm"].read(tmp_path / "flows.cm", "0->1 x\n" * 3)


def test_the_rows_of_an_aicb_workload(tmp_path, monkeypatch):
    monkeypatch.setattr(aicb, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="3 rows or more, and the limit is 2"):
        SAMPLES["layers.txt"].read(tmp_path / "layers.txt", SAMPLES["layers.txt"].text)


def test_the_cables_of_all_faults(load, monkeypatch):
    monkeypatch.setattr(faults, "MAX_CABLES", 64)
    assert len(load(workloads=[FLOW], faults=[{"links": "uplinks"}] * 2).faults) == 2
    with pytest.raises(InputError, match=r"faults\.2: 96 cables .* the limit is 64"):
        load(workloads=[FLOW], faults=[{"links": "uplinks"}] * 3)


@pytest.mark.parametrize(
    ("workloads", "said"),
    [
        ([sequence(*[{"type": "all_to_all", "size": 1}] * 100)], "flows would need"),
        ([{"type": "flows", "flows": [{}] * 30_000}], "flows.0.src: this key is required"),
        ([{"type": "moe", "matrix": [["x"] * 300] * 300}], "matrix.0.0: 'x' is not a size"),
    ],
)
def test_checking_stops_at_the_first_fault(load, workloads, said):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=said):
            load(topology={"leaves": 64, "hosts_per_leaf": 256}, workloads=workloads)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


def test_workloads_that_share_a_cdf_read_it_once(load, tmp_path, monkeypatch):
    reads, read_cdf = [], poisson.read_cdf
    monkeypatch.setattr(poisson, "read_cdf", lambda *how: reads.append(how[1]) or read_cdf(*how))
    (tmp_path / "sizes.csv").write_text(SAMPLES["sizes.csv"].text)
    workload = {"type": "poisson", "load": 0.1, "duration": "1ms", "file": "sizes.csv"}
    load(workloads=[workload, workload | {"size_unit": 2}, workload])
    assert reads == [None, 2]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("jobs.csv", "submit,duration,gpus" + ",x" * 998, "1,001 columns, and the limit is 1,000"),
        ("jobs.csv", "title\n" * 100 + SAMPLES["jobs.csv"].text, "in its first 100 lines"),
        ("jobs.csv", "submit,duration,gpus\n0,7301d,1\n", "over 20 years"),
        ("table.csv", "name,seconds" + ",x" * 999, "1,001 columns, and the limit is 1,000"),
        ("omnetpp.ini", "[Config Busy]\n**.gpuSlots = ${1..1001}", "over 1,000 values"),
        ("omnetpp.ini", "[Config Busy]\nrepeat = 1000001", "use 1 to 1,000,000"),
        ("topology.txt", "1048577 1 1", "1,048,577 nodes, and the limit is 1,048,576"),
        ("topology.txt", "9 1 2097153", "2,097,153 cables, and the limit is 2,097,152"),
        ("flow.txt", "10000001", "10,000,001 flows, and the limit is 10,000,000"),
        ("ranks.goal", "rank 0 {\ncalc 3600000000001\n}", "line 2: .*1h"),
        ("config.json", '{"num_hidden_layers": 16777217}', "from 0 to 16,777,216"),
        ("rows.jsonl", "{" + " " * 2**22, "4MiB or more"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_past_a_limit(name, text, said, tmp_path):
    with pytest.raises(InputError, match=said):
        SAMPLES[name].read(tmp_path / name, text)


def test_a_report_reads_the_columns_of_a_thousand_jobs(tmp_path):
    row = json.loads(SAMPLES["rows.jsonl"].text.splitlines()[0])
    jobs = {f"job_{job:032}_completion_us": job + 1 / 3 for job in range(1000)}
    (path := tmp_path / "rows.jsonl").write_text(json.dumps(row | jobs))
    assert read_lines(path).rows.loc[0, list(jobs)].to_dict() == jobs


def test_seeds_points_and_rows():
    scenario = gpuvec.load("incast")
    with pytest.raises(InputError, match="run 1 to 10,000,000 at a time"):
        plan_runs(scenario, 10**7 + 1)
    with pytest.raises(InputError, match="seeds from 0 to 4294967295"):
        plan_runs(scenario, 2, 2**32 - 1)
    with pytest.raises(InputError, match="10,001 points, and the limit is 10,000"):
        plan_experiment(scenario, 1, None, {"topology.buffer": range(10**12)})
    with pytest.raises(InputError, match="110,000,000 rows, and the limit is 100,000,000"):
        plan_experiment(scenario, 10**7, None, {"topology.buffer": range(11)})
