"""The topology and flow files of HPCC, ConWeave and SimAI."""

import json

import pytest
from flow_level import row
from helpers import DATA, build, needs_data
from node_lists import from_file, node_list

from gpuvec.fabric.formats.ns3_files import is_ns3, read_flows, read_node_list
from gpuvec.inputs.errors import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("error::gpuvec.inputs.errors.InputWarning")

NODES = "4 1 3\n0\n0 1 100Gbps 0.001ms 0\n2 0 25Gb/s 500ns 0.000000\n0 3 12.5GB/s 1us 1e-3\n"
FLOWS = "2\n1 2 3 100 5000 2.000001\n3 1 3 100 70 2.5\n"
STAR = node_list([(0, 1), (0, 2), (0, 3)], [0])


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "x.txt").write_text(text, newline="")
        return path

    return save


def cables(path):
    return [column.tolist() for column in read_node_list(path).cables[1:]]


def listed(path):
    table = read_flows(path, 4)
    return [column.tolist() for column in (table.src, table.dst, table.size, table.start_ns)]


def test_cables_and_flows_are_read_in_their_units(saved):
    rates = [100 * 10**9, 25 * 10**9, 100 * 10**9]
    assert cables(saved(NODES)) == [[0] * 3, [1, 2, 3], rates, [1000, 500, 1000], [0, 0, 4294967]]
    assert cables(saved(NODES.replace("25Gb/s", "25000000000.0")))[2] == rates
    expected = [[1, 3], [2, 1], [5000, 70], [2_000_001_000, 2_500_000_000]]
    assert listed(saved(FLOWS)) == expected
    assert listed(saved(FLOWS.replace(" 100 ", " "))) == expected  # ConWeave's have no port


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n# mine\n" + text.replace("\n", " \n\n").replace(" ", "\t"),
        lambda text: text.lower().replace("gb/s 1us", "GB/s 1US").rstrip(),
        lambda text: text + "\nFirst line: counts\nsrc0 dst0 3 port size start\n...\n",
    ],
)
@pytest.mark.parametrize(("text", "read"), [(NODES, cables), (FLOWS, listed)])
def test_a_file_as_people_save_it_reads_the_same(saved, change, text, read):
    clean = read(saved(text))
    assert is_ns3(path := saved(change(text))) and read(path) == clean


def test_htsims_files_are_not_taken_for_these(saved):
    assert not any(is_ns3(saved(x)) for x in ("Nodes 8\n", "# 3 flows\n0 -> 1 size 9\n", ""))


def test_the_switches_may_take_several_lines_or_a_long_one(saved):
    for between in " \n":
        text = f"3002 3000 1\n{between.join(map(str, range(2, 3002)))}\n0 2 1Gbps 1us 0\n"
        assert read_node_list(saved(text)).switches.tolist() == list(range(2, 3002))


def test_rows_beyond_the_count_are_left_out_with_a_warning(saved):
    with pytest.warns(InputWarning, match="counts 1 flow, so the 1 more from line 3 on are left"):
        assert listed(saved("1" + FLOWS[1:]))[2] == [5000]


def test_priorities_that_differ_are_pointed_out(saved):
    with pytest.warns(InputWarning, match="priorities have no effect"):
        listed(saved(FLOWS.replace("1 3 100", "1 4 100")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4 1 3", "4 1 5", "counts 5 cables, but only 3 follow; .* write 3 there"),
        ("4 1 3", "4 1", "line 1: '4 1' has 2 columns; write 'nodes switches links' or"),
        ("4 1 3", "3 1 3", "line 5: there is no node 3"),
        ("4 1 3", "4 2 3", "line 3: the first line counts 2 switches, but 1 are listed"),
        ("4 1 3", "4 0 3", "line 1: there are no switches"),
        ("4 1 3", "9999999 1 3", "9,999,999 nodes, and the limit is 1,048,576"),
        ("4 1 3", "4 1 9999999", "9,999,999 cables, and the limit is 2,097,152"),
        ("\n0\n", "\n0 1\n", "line 2: the first line counts 1 switches, but 2 are listed"),
        ("0 1 100", "1 1 100", "line 3: this cable joins node 1 to itself"),
        ("100Gbps", "100", "line 3: '100' has no unit"),
        ("0.001ms", "0,001ms", "line 3: '0,001ms' is not a time"),
        ("500ns", "0ns", "line 4: the delay is '0ns'; give one from 1ns"),
        ("1e-3", "2", "line 5: error_rate is '2'"),
        (" 1us 1e-3\n", "", "line 5: .* has 3 columns"),
    ],
)
def test_a_bad_topology_is_refused_at_its_line(saved, old, new, message):
    with pytest.raises(InputError, match=f"x.txt.*{message}"):
        read_node_list(saved(NODES.replace(old, new)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3" + FLOWS[1:] + "First line: the count\n", "counts 3 flows, but only 2 follow"),
        ("0\n", "counts 0 flows"),
        ("99999999999\n", "flows, and the limit is"),
        (FLOWS[2:], "line 1: a flow file begins with the number of flows"),
        (FLOWS.removesuffix(" 2.5\n"), "line 3: .* has 5 columns; write 'src dst priority port"),
        ("1\n1 2 3 100 5000\n", "line 2: start_seconds is '5000'"),
        (FLOWS.replace("2.5", "2,5"), "line 3: start_seconds is '2,5'"),
        (FLOWS.replace("5000", "5.000"), "line 2: bytes is '5.000'"),
        (FLOWS.replace("5000", "0"), "line 2: the flow has 0 bytes"),
        (FLOWS.replace("3 1 3", "1 1 3"), "line 3: host 1 sends to itself"),
        (FLOWS.replace("3 1 3", "4 1 3"), "line 3: there is no host 4"),
    ],
)
def test_a_bad_flow_file_is_refused_at_its_line(saved, text, message):
    with pytest.raises(InputError, match=f"x.txt.*{message}"):
        read_flows(saved(text), 4)


def test_times_count_from_the_first_flow_and_the_limit_from_the_last(tmp_path, saved):
    workload = {"type": "flows", "file": saved(FLOWS.replace("2.5", "14")).name}
    with pytest.warns(InputWarning, match="times count from its first flow, which starts at 2"):
        scenario = from_file(tmp_path, STAR, workload)
    assert scenario.tasks.start_ns.tolist() == [0, 11_999_999_000]
    assert row(scenario)["completion_us"] == pytest.approx(12e6, abs=5)
    placed = from_file(tmp_path, STAR, workload | {"start": "1ms"}, time_limit="20s")
    assert (placed.tasks.start_ns[0], placed.time_limit_ns) == (10**6, 20 * 10**9)
    with pytest.raises(InputError, match=r"start_unit: the starts in x.txt are in seconds"):
        from_file(tmp_path, STAR, workload | {"start_unit": "us"})


def test_results_have_the_files_numbers(tmp_path, command):
    (tmp_path / "nodes.txt").write_text(STAR)
    (tmp_path / "flow.txt").write_text("1\n3 1 3 100 5000 0\n")
    workloads = [{"type": "flows", "file": "flow.txt"}]
    content = {"kind": "fabric", "topology": {"file": "nodes.txt"}, "workloads": workloads}
    (path := tmp_path / "s.json").write_text(json.dumps(content))
    assert command(f"replay {path} --events {tmp_path / 'events.csv'}").status == 0
    events = (tmp_path / "events.csv").read_text()
    assert "host3>leaf0" in events and "leaf0>host1" in events and "host2" not in events


@needs_data
@pytest.mark.parametrize(
    ("name", "counts", "gbps"),
    [
        ("fat.txt", (320, 20, 20, 16), 100 * 4096 / 4160),
        ("Spectrum-X_128g_8gps_400Gbps_A100", (128, 8, 64), 2400),  # all within a server
    ],
)
def test_the_tools_own_files(name, counts, gbps):
    workload, keys = {"type": "flows", "file": "flow.txt"}, {"topology": {"file": name}}
    with pytest.warns(InputWarning, match="the 254 more from line 4 on|count from its first flow"):
        scenario = build(workload, folder=DATA / "ns3", fidelity="flow", **keys)
    assert scenario.network.graph.counts == counts
    # Its first line counts two flows, of 200 MB each to host 1.
    assert row(scenario)["completion_us"] == pytest.approx(2 * 200e6 * 8e-3 / gbps, rel=0.001)
