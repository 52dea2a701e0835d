"""Hosts from a list of nodes."""

import pytest
from places import ROOT, SHARED

import gpuvec
from gpuvec import InputError, InputWarning
from gpuvec.pool.formats import hosts
from gpuvec.pool.formats.nodes.listing import SINFO_COMMAND, expand_names
from gpuvec.pool.formats.nodes.read import read_nodes
from gpuvec.pool.parse import parse

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")

ALIBABA = SHARED / "data" / "pool" / "alibaba-openb"
CLUSTER = [(3, 4, "a100"), (1, 2, "")]
BY_NODE = """\
g1 gpu:a100:4(S:0-1)
g1 gpu:a100:4(S:0-1)
c1 (null)
g2 gpu:a100:4(S:0,1)
g3 gpu:a100:4,mps:400
old gpu:2
"""


def columns(text, width):
    """As -O prints them: cut or padded to one width."""
    rows = (line.split() for line in text.splitlines())
    return "".join("".join(f"{cell:{width}.{width}}" for cell in row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "nodes.txt").write_text(text)
        return read_nodes(tmp_path / "nodes.txt")

    return read


@pytest.fixture
def load(tmp_path):
    (path := tmp_path / "nodes.txt").write_text(BY_NODE)
    return lambda **keys: gpuvec.load(
        {"kind": "pool", "hosts": [{"gpus": 1}, {"file": str(path), **keys}], "clients": [{}]}
    )


@pytest.mark.parametrize(
    "text",
    [
        BY_NODE,
        "NODELIST GRES\n" + BY_NODE,
        ("NODELIST GRES\n" + BY_NODE).replace(" ", "|"),
        BY_NODE.replace(" ", "|"),
        columns("NODELIST GRES\n" + BY_NODE, 20),
        columns(BY_NODE, 40),
        "Fri Mar 01 10:00:00 2024\nPARTITION NODES NODELIST GRES\ngpu* 3 g[1-3] gpu:a100:4\n"
        "long 2 g[2,3] gpu:a100:4\ncpu 90000 c[1-90000] (null)\nlong 1 old gpu:2\n",
        "NODES GRES\n3 gpu:a100:4\n9 (null)\n1 gpu:2\n",
        "3 gpu:a100:4\n1 gpu:2\n",
        "g[1-3] 64 gpu:a100:4\nold 32 gpu:2\n",
        "sn,cpu_milli,gpu,model\na,9,4,a100\nb,9,4,a100\nc,9,0,\nd,9,4.0,a100\ne,9,2,\n",
        "Rack;Nodes;GPUs per node;GPU\nr1;2;4;a100\nr2;1;4;a100\nr2;0;8;h100\nr3;1;2;n/a\n"
        "Total;4;;\n",
        "name,count,gpus,type\nbig,3,4,a100\nsmall,1,2,\n",
        "NAME,GPU,MODEL\na,4,a100\nb,4,a100\nc,<none>,<none>\nd,4,a100\ne,2,<none>\n",
        'host,gres\n"g[1,2-3]",gpu:a100:4\nold,gpu:2\n',
    ],
)
def test_one_cluster_in_many_forms(read, text):
    assert read(text) == CLUSTER


def test_host_lists():
    assert expand_names("g[08-10,7],r[1-2]n[1-2]-ib,big") == [
        *("g08", "g09", "g10", "g7", "r1n1-ib", "r1n2-ib", "r2n1-ib", "r2n2-ib", "big")
    ]


def test_several_types_on_a_node(read):
    with pytest.warns(InputWarning, match="line 1: 2 nodes have several types"):
        assert read("g[1-2] gpu:a100:2(S:0),gpu:t4:1(S:1)\n") == [(1, 2, "a100"), (1, 1, "t4")] * 2


@pytest.mark.parametrize(
    ("resources", "gpus", "model"),
    [
        ("gpu:1g.10gb:14", 2, ""),
        ("gpu:a100_3g.20gb:16", 8, "a100"),
        ("gpu:a100:2,gpu:3g.20gb:2,gpu:2g.10gb:2,gpu:1g.5gb:4", 4, "a100"),
        ("gpu:a30_1g.6gb:8", 2, "a30"),
    ],
)
def test_slices_count_as_the_gpus_that_they_fill(read, resources, gpus, model):
    with pytest.warns(InputWarning, match="1 node has MIG slices"):
        assert read(f"g1 {resources}\n") == [(1, gpus, model)]


def test_a_name_that_a_table_repeats(read):
    with pytest.warns(InputWarning, match="line 3: the node 'dgx' is also on line 2"):
        assert read("name,gpus\ndgx,8\ndgx,8\n") == [(1, 8, "")]


@pytest.mark.parametrize(
    "text",
    [
        columns("NODELIST GRES\ng1 gpu:nvidia_a100_80:16", 20),
        columns("g1 gpu:nvidia_a100_80:16", 20),
        columns("g1 gpu:2\ng2 gpu:a100:16", 10),
        columns("NODELIST GRES\na-very-long-node-name-01 gpu:4", 20),
        columns("GRES NODELIST\ngpu:4 a-very-long-node-name-01", 20),
        "NODELIST GRES       STATE   \ng1       gpu:a100:1 idle    \n",
        "g1 gpu:nvidia_a100-sxm4\n",
        "g1 gpu:a100:4(S:0-\n",
        "g[01-04,0 gpu:4\n",
        "NODELIST NODES GRES\ng[1-4] 9 gpu:4\n",
        "g1 batch gpu:4\n",
        "batch* gpu:4\n",
        "g1|gpu|gpu:4\n",
        "PARTITION GRES\ngpu gpu:4\n",
        "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\ngpu* up infinite 2 idle g[1-2]\n",
        "",
    ],
)
def test_output_that_cannot_be_trusted_gets_the_command(read, text):
    with pytest.raises(InputError, match=f"nodes.txt.*{SINFO_COMMAND}"):
        read(text)
    assert SINFO_COMMAND in (ROOT / "docs" / "job-logs.md").read_text()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("c1 (null)\n", "no node in it has a GPU"),
        ("g1 gpu:4\ng1 gpu:8\n", "line 2: .*also on line 1, with other GPUs"),
        ("g[4-1] gpu:4\n", "rising ranges"),
        ("g[1-200][1-999999999999] gpu:4\n", "over 16,384 nodes"),
        ("g[1-16000] gpu:4\n" * 63, "line 63: .*the limit is 1,000,000"),
        ("count,gpus\n16384,1\n1e30,1\n", "line 3: .*the limit is 16,384"),
        ("name,gpus\na,8193\n", "line 2: .*the limit is 8,192"),
        ("name,gpus\na,2.5\n", "line 2: '2.5' in column 'gpus' is not a number of GPUs"),
        ("count,gpus\n,2\n", "line 2: .*not a number of nodes"),
        ("type,nodes,gpus\nA100,10,80\n", "line 2: 80 GPUs could be those of each node or of all"),
        ("nodes,gpus\n4,16\n", "line 2: 16 GPUs could be those of each node or of all 4"),
        ("NODELIST NODES STATE\ng1 1 idle\ng2 1 (null)\n", "it has no column GRES"),
        ("gpus,gpu_count\n1,2\n", "could each be the gpus"),
    ],
    ids=lambda value: value[:30],
)
def test_faults(read, text, problem):
    with pytest.raises(InputError, match=f"nodes.txt.*{problem}"):
        read(text)


def test_a_rack_of_gpus_on_each_node(read):
    assert read("type,nodes,gpus_per_node\nGB200,2,72\n") == [(2, 72, "GB200")]


def test_nodes_whose_type_is_left_out(load):
    with pytest.warns(InputWarning, match=r"1 node had no type of GPU; .* give hosts\.1\.type"):
        load()


def test_the_groups_keys_apply_to_all_its_nodes(load):
    scenario = load(type="T4", speed=2)
    found = [(host.gpus, scenario.types[host.type]) for host in scenario.hosts]
    assert found == [(1, ""), *[(4, "a100")] * 3, (2, "T4")]
    assert {host.speed / scenario.hosts[0].speed for host in scenario.hosts[1:]} == {2}


@pytest.mark.parametrize("key", ["count", "gpus"])
def test_a_list_gives_its_own_size(load, key):
    with pytest.raises(InputError, match=f"hosts.1.{key}: the list in 'file' gives this"):
        load(**{key: 1})


def test_a_sweep_reads_the_list_once(load, monkeypatch):
    document = load(type="T4").document
    monkeypatch.setattr(hosts, "read_nodes", lambda path: pytest.fail("read again"))
    assert len(parse(document.changed({"hosts.0.count": 3, "hosts.1.speed": 2})).hosts) == 7


@pytest.mark.skipif(not ALIBABA.is_dir(), reason="../shared/data/pool is not here")
def test_alibabas_cluster_needs_only_its_files():
    content = {
        "hosts": [{"file": str(ALIBABA / "openb_node_list_gpu_node.csv")}],
        "jobs": {"file": str(ALIBABA / "openb_pod_list_gpuspec33_first4000.csv")},
    }
    with pytest.warns(InputWarning):
        scenario = gpuvec.load(content)
    log = scenario.log
    assert (len(scenario.hosts), scenario.gpus, len(scenario.types)) == (1213, 6212, 7)
    assert (len(log), log.parts[1], log.carried, log.revised) == (3072, 3220, None, False)
    assert scenario.accepted.all()
