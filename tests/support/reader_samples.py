"""A small file of each format that gpuvec reads, and what it reads there as plain values."""

import csv
import io
import json
import warnings
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from trace_files import ALL_GATHER, ALL_REDUCE, chakra, collective

import gpuvec
from gpuvec.energy.counts import COUNTERS, DURATION
from gpuvec.energy.model import load_model
from gpuvec.energy.power.logs import integrate_log
from gpuvec.energy.tables import read_table
from gpuvec.fabric.formats.cm_file import read_cm
from gpuvec.fabric.formats.ns3_files import read_flows, read_node_list
from gpuvec.fabric.formats.topo_file import read_topo
from gpuvec.fabric.model.cabling import find_cabling
from gpuvec.fabric.workloads.cdf import read_cdf
from gpuvec.pool.formats.logs.read import read_log
from gpuvec.pool.formats.nodes.read import read_nodes
from gpuvec.pool.model.keys import LogKeys
from gpuvec.pool.parse import load_ini
from gpuvec.studies.report.json_lines import read_lines

FABRIC = {
    "kind": "fabric",
    "seed": 3,
    "time_limit": "100ms",
    "topology": {
        **{"pods": 2, "leaves": 2, "spines": 2, "cores": 4, "hosts_per_leaf": 4},
        **{"bandwidth": "100Gbps", "uplink_bandwidth": ["50Gbps", "100Gbps"], "delay": "1.5us"},
    },
    "transport": {"chunk": 4096, "control": "ecn", "ecn": {"low": "8KiB", "gain": 0.125}},
    "routing": {"policy": "adaptive", "weights": [2, 1], "score": {"queue": 1.5}},
    "workloads": [
        {"type": "ring_all_reduce", "size": "1MiB", "hosts": [0, 4, 8], "name": "ring"},
        {"type": "tree_all_reduce", "size": 65536, "random_hosts": 3, "segments": 2},
        {"type": "all_to_all", "size": "8KiB", "rounds": 2, "hosts": [1, 2], "start": "5us"},
        {"type": "moe", "size": "64KiB", "skew": 1.25, "experts_per_host": 2, "combine": True},
        {"type": "moe", "hosts": [1, 5], "matrix": [[0, 2500], ["1KiB", 0]]},
        {"type": "incast", "size": "4KiB", "receiver": 0, "senders": [1, 2], "jitter": "1us"},
        {"type": "background", "flows": [{"src": 0, "dst": 8, "size": 1500, "start": "1us"}]},
        {"type": "poisson", "load": 0.1, "duration": "10us", "size": "16KiB"},
        {
            "type": "sequence",
            "repeat": 2,
            "hosts": [0, 1, 2],
            "steps": [
                {"type": "compute", "time": "10us", "jitter": "1us"},
                {"type": "reduce_scatter", "size": "8KiB"},
                {"type": "sequence", "steps": [{"type": "all_gather", "size": "8KiB"}]},
            ],
        },
    ],
    "faults": [
        {"spine": 1, "at": "10us", "until": "1ms"},
        {"links": "uplinks", "share": 0.25, "loss": 0.01},
        {"leaf": 0, "spine": 0, "speed": 0.5},
    ],
    "energy": {"idle": "70W", "busy": "0.5kW"},
}
POOL = {
    "kind": "pool",
    "time_limit": "90s",
    "warmup": "1.5s",
    "network": {"bandwidth": "100Mbps", "buses": [{"vlan": 20, "delay": "2us"}]},
    "scheduler": {"vlan": 10, "placement": "best_fit", "queue": "backfill", "host_timeout": "5s"},
    "hosts": [
        {"count": 2, "gpus": 8, "beacon_interval": "1s"},
        {"vlan": 20, "gpus": 4, "mtbf": "1h", "mttr": "2min"},
    ],
    "clients": [{"count": 2, "interarrival": "5s", "duration": "3s", "gpus": 2, "max_jobs": 1200}],
    "background": [
        {"vlan": 20, "packet_size": 1500, "burst_size": 5, "burst_interval": "20ms", "start": "1s"},
        {"count": 2, "packet_interval": "100us", "max_bursts": 40},
    ],
    "faults": [{"host": 1, "at": "10s", "until": "20s"}],
}

_CM = """\
Nodes 8
Connections 4
Triggers 2
0->4 id 1 start 0 size 2000000 send_done_trigger 5
4->1 id 2 trigger 5 size 1500 recv_done_trigger 6
2->3 id 3 start 2.5 size 4096 send_done_trigger 6
3->7 id 4 trigger 6 size 100
trigger id 5 oneshot
trigger id 6 barrier count 2
"""
_TOPO = """\
Nodes 8
Tiers 2
Podsize 8

Tier 0
Downlink_speed_Gbps 12.5
Radix_Down 4
Radix_Up 2
Downlink_Latency_ns 500
Queue_Up 50000

Tier 1
Downlink_speed_Gbps 25
Radix_Down 2
Downlink_Latency_ns 2000
Switch_Latency_ns 30
"""
_GOAL = """\
num_ranks 2

rank 0 {
a: calc 2500 cpu 1
b: send 40000b to 1 tag 3
c: recv 1500b from -1 tag -1
b requires a
c irequires b
}

rank 1 {
a: recv 40000b from 0 tag 3
b: send 1500b to 0 tag 4 cpu 0 nic 0
b requires a
}
"""
_AICB = """\
HYBRID_TRANSFORMER model_parallel_NPU_group: 2 ep: 2 pp: 1 ga: 1 all_gpus: 8 checkpoints: 0
3
gradients -1 1 NONE 0 1 NONE 0 1 REDUCESCATTER 6000000 100
attention -1 17500 ALLGATHER 50000 8750 REDUCESCATTER 50000 8750 NONE 0 100
experts -1 2000 ALLTOALL_EP 20000 2000 ALLTOALL_EP 20000 1 ALLREDUCE_DP_EP 4096 100
"""
_GROUPS = {"pair": [0, 2], "all": [3, 2, 1, 0]}
_CONFIG = {
    **{"model_type": "deepseek_v3", "hidden_act": "silu", "tie_word_embeddings": False},
    **{"num_hidden_layers": 4, "hidden_size": 1024, "intermediate_size": 2816, "vocab_size": 32000},
    **{"num_attention_heads": 8, "num_key_value_heads": 8, "sliding_window": None},
    **{"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2},
    **{"moe_intermediate_size": 512, "first_k_dense_replace": 1, "moe_layer_freq": 1},
    **{"q_lora_rank": 256, "kv_lora_rank": 64, "qk_nope_head_dim": 64, "qk_rope_head_dim": 32},
    **{"v_head_dim": 64, "rope_scaling": {"type": "yarn", "factor": 2.5}},
}
_NS3 = """\
8 4 8
0 5 6 7
1 0 100Gbps 0.001ms 0
2 0 25Gbps 500ns 0.001
3 5 100Gbps 1000ns 0
4 5 12.5Gbps 1us 0
0 6 400Gbps 1000ns 0
0 7 400Gbps 1000ns 0
5 6 400Gbps 2000ns 0
5 7 200Gbps 2000ns 0
"""
_SIMAI = """\
9 2 2 3 10 A100
4 5 6 7 8
0 4 2400Gbps 0.000025ms 0
0 6 100Gbps 0.0005ms 0
1 4 2400Gbps 0.000025ms 0
1 7 100Gbps 0.0005ms 0
2 5 2400Gbps 0.000025ms 0
2 6 100Gbps 0.0005ms 0
3 5 2400Gbps 0.000025ms 0
3 7 100Gbps 0.0005ms 0
6 8 400Gbps 0.0005ms 0
7 8 400Gbps 0.0005ms 0
"""
_NS3_FLOWS = "3\n2 1 3 100 200000 2\n3 1 3 100 1500 2.000001250\n4 3 3 100 64 2.5\n"
_CDF = "size,cdf\n100,0\n8000,0.6\n250000,0.925\n4000000,1\n"
_JOBS = """\
job_id,user,submit_time,duration,num_gpus,time_limit
j1,ann,2024-03-01 09:30:00,1200.5,4,3600
j2,bo,2024-03-02 14:05:10,60,1,600
j3,cy,2024-03-13 23:59:59,86400,16,172800
j4,bo,2024-03-14 00:10:00,7.25,2,60
"""
_SPANS = """\
name,submit,start,end,gpus,state
a,2024-03-01T09:30:00,2024-03-01T09:31:00,2024-03-01T10:00:00,4,COMPLETED
b,2024-03-13T14:05:10,2024-03-13T14:05:10,2024-03-14T02:00:00,1,FAILED
c,2024-03-14T23:59:59,2024-03-15T00:00:30,2024-03-15T00:01:30,8,COMPLETED
"""
_SACCT = """\
JobID|Submit|Start|Elapsed|Timelimit|State|AllocTRES
101|2024-03-01T09:30:00|2024-03-01T09:31:00|1-01:00:00|2-00:00:00|COMPLETED|cpu=8,gres/gpu=4
101.batch|2024-03-01T09:31:00|2024-03-01T09:31:00|1-01:00:00||COMPLETED|cpu=8,gres/gpu=4
102_7|2024-03-13T14:05:10|2024-03-13T14:05:10|00:10:30|UNLIMITED|FAILED|gres/gpu:a100=1
103|2024-03-14T23:59:59|Unknown|00:00:00|05:00|PENDING|
"""
_PODS = """\
name,user,num_gpu,gpu_milli,gpu_spec,priority,nodes,submit,eligible,start,end,wallclock_req
p0,ann,1,250,T4,5,1,,,,7200,
p1,007,8,1000,V100 or A10,-2,2,100,160,200.5,5000,7200
p2,ann,1,1000,a100_3g.20gb,0,1,900,900,900,1500,600
p3,bo,2,1000,,1200,1,1000,1000,1000,,3600
"""
_NODES = """\
name,cpus,gpus,model
n1,64,8,A100
n2,64,8,A100
login,16,0,
n3,32,2,T4
"""
_SINFO = """\
NODELIST NODES GRES
gpu[01-04,07] 5 gpu:a100:4(S:0-1),shard:a100:16
gpu07,mig1 2 gpu:a100:4(S:0,1)
cpu[1-90] 90 (null)
mix1 1 gpu:t4:2,gpu:a30_1g.6gb:8
"""
_SWF = """\
; Version: 2.2
1 0 0 6.5 2 -1 -1 4 67 -1 1 -1 -1 -1 -1 -1 -1 -1
2 7 3 1200 -1 -1 -1 8 -1 -1 0 -1 -1 -1 -1 -1 -1 -1
3 2500 0 40 8 -1 -1 8 3600 -1 1 -1 -1 -1 -1 -1 -1 -1
"""
_INI = """\
[General]
network = gpushare.Campus
sim-time-limit = 2min
repeat = 3
*.host[0].gpuSlots = 8
**.gpuSlots = 2

[Config Busy]
*.client[2..3].jobIaMean = 1.5s
*.numBackgroundFlowsPerVlan = 1
*.scheduler.policy = ${"leastLoaded", "bestFit"}
"""
_TABLE = """\
name,seconds,joules,adds,loads
add,0.5,40,1500000,0
copy,2,250.25,7,12000
wait,1.125,90,0,3
"""
_MODEL = {
    "kind": "energy_model",
    "version": 1,
    "idle_watts": 70.5,
    "picojoules": {"adds": 1.25, "loads": 1200.0},
    "intervals_picojoules": {"adds": [1.0, 1.5]},
    "confounded": [["adds", "loads"]],
}
_SMI = "timestamp, index, power.draw [W]\n" + "".join(
    f"2024/03/13 14:30:0{step / 4:.3f}, {gpu}, {100.25 + 10 * step + gpu} W\n"
    for step in range(5)
    for gpu in range(2)
)
_DMON = "#Date Time gpu pwr gtemp pviol\n#YYYYMMDD HH:MM:SS Idx W C %\n" + "".join(
    f" 20240313 14:30:0{step} {gpu} {100 + 10 * step + gpu} 40 {step}\n"
    for step in range(4)
    for gpu in range(2)
)
_DCGM = "#Entity POWER TOTEC PMLMT\nID W mJ W\n" + "".join(
    f"GPU {gpu} 250.125 {7_000_000 + 500_250 * step} 700.000\n"
    for step in range(4)
    for gpu in range(2)
)
_POWER_TRACE = "gpu,seconds,joules,watts,average_watts,reasons\n" + "".join(
    f"GPU-{gpu},{step / 4},{62.5 * step},250.25,249.5,4\n" for step in range(6) for gpu in "ab"
)
_ROWS = "".join(
    json.dumps(
        {"scenario": "incast", "seed": seed, "router": router, "status": "ok"}
        | {"completion_us": 1200.5 + seed, "drops": seed, "digest": f"{seed:016x}"}
    )
    + "\n"
    for router in ("ecmp", "spray")
    for seed in (1, 2)
)


def _ncu(details: bool) -> str:
    names = ["ID", "Process ID", "Kernel Name"]
    launches = [[0, 77, "void scale<float, 4>(float *)"], [1, 77, "copy"]]
    metrics = [(DURATION, "ns", "628,032"), *((own, "inst", "9,000,000") for own in COUNTERS[:3])]
    if details:
        rows = [[*names, "Metric Name", "Metric Unit", "Metric Value"]]
        rows += [[*launch, *metric] for launch in launches for metric in metrics]
    else:
        counters, units, values = map(list, zip(*metrics, strict=True))
        rows = [names + counters, ["", "", "", *units], *(own + values for own in launches)]
    csv.writer(file := io.StringIO(), lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
    return file.getvalue()


def _lists(arrays: dict[str, Any]) -> dict[str, list[Any]]:
    return {name: array.tolist() for name, array in arrays.items()}


def _pool(scenario: gpuvec.Scenario) -> Any:
    """Its fields, since a scenario equals only itself."""
    names = [field.name for field in fields(scenario) if field.name not in ("name", "document")]
    return [{name: getattr(own, name) for name in names} for own in scenario.variants]


def _scenario(path: Path) -> Any:
    scenario = gpuvec.load(path)
    if scenario.kind == "pool":
        return _pool(scenario)
    scenario = scenario.for_seed(scenario.seed + 1)
    faults = [fault._replace(cables=fault.cables.tolist()) for fault in scenario.faults]
    sections = scenario.network, scenario.transport, scenario.routing, scenario.workloads
    return sections, _lists(scenario.tasks.columns()), faults, scenario.draw


def _tasks(folder: Path, workload: dict[str, Any]) -> Any:
    scenario = folder / "mine.json"
    scenario.write_text(json.dumps({"fidelity": "flow", "workloads": [workload]}))
    return _lists(gpuvec.load(scenario).tasks.columns())


def _trace(path: Path) -> Any:
    return _tasks(path.parent, {"type": "trace", "file": path.name})


def _groups(path: Path) -> Any:
    everyone = [collective(0, ALL_REDUCE, 4000, pg_name="all")]
    pair = [*everyone, collective(1, ALL_GATHER, 500, [0], pg_name="pair")]
    prefix = chakra(path.parent, pair, everyone, pair, everyone)
    return _tasks(path.parent, {"type": "trace", "file": prefix.name, "groups": path.name})


def _config(path: Path) -> Any:
    job = {"type": "training", "gpus": 2, "batch": 2, "sequence": 1024}
    return _tasks(path.parent, job | {"model": {"file": path.name}})


def _jobs(path: Path) -> Any:
    log = read_log(LogKeys(file=path.name), path.parent)
    arrays = {key: own for key, own in vars(log).items() if hasattr(own, "tolist")}
    del arrays["lines"]
    labels = {
        key: [repr(own.names[code]).lower() for code in own.codes]
        for key, own in (("users", log.users), ("types", log.types))
        if own
    }
    return _lists(arrays) | labels


def _nodes(path: Path) -> Any:
    return [(count, gpus, model.lower()) for count, gpus, model in read_nodes(path)]


def _table(path: Path) -> Any:
    table = read_table(path)
    counts = {term.lower(): repr(own.tolist()) for term, own in table.counts.items()}
    joules = None if table.joules is None else table.joules.tolist()
    return table.names, table.seconds.tolist(), joules, counts


def _energy(path: Path) -> Any:
    return [(gpu.gpu, round(gpu.joules, 6), gpu.seconds) for gpu in integrate_log(path).gpus]


def _rows(path: Path) -> Any:
    runs = read_lines(path)
    return runs.points, runs.rows.dropna(axis=1, how="all").to_csv()


def _cabling(path: Path) -> Any:
    cabling = find_cabling(read_node_list(path), bond=True)
    columns = cabling.graph.numbers, *cabling.cables[1:]
    return [column.tolist() for column in columns], cabling.servers


class Sample(NamedTuple):
    text: str
    reader: Callable[[Path], Any]

    def read(self, path: Path, text: str | bytes | None = None) -> Any:
        """What is read at `path`, after saving `text` there."""
        if text is not None:
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", gpuvec.InputWarning)
            return self.reader(path)


SAMPLES = {
    "fabric.json": Sample(json.dumps(FABRIC, indent=1), _scenario),
    "pool.json": Sample(json.dumps(POOL, indent=1), _scenario),
    "flows.cm": Sample(_CM, lambda path: _lists(read_cm(path, 8, "us").columns())),
    "clos.topo": Sample(_TOPO, read_topo),
    "topology.txt": Sample(_NS3, _cabling),
    "simai.txt": Sample(_SIMAI, _cabling),
    "flow.txt": Sample(_NS3_FLOWS, lambda path: _lists(read_flows(path, 8).columns())),
    "ranks.goal": Sample(_GOAL, _trace),
    "layers.txt": Sample(_AICB, _trace),
    "groups.json": Sample(json.dumps(_GROUPS, indent=1), _groups),
    "config.json": Sample(json.dumps(_CONFIG, indent=1), _config),
    "sizes.csv": Sample(_CDF, lambda path: _lists(read_cdf(path, None, None)._asdict())),
    "sizes.txt": Sample(
        _CDF.replace(",", " ").partition("\n")[2],
        lambda path: _lists(read_cdf(path, None, None)._asdict()),
    ),
    "jobs.csv": Sample(_JOBS, _jobs),
    "spans.csv": Sample(_SPANS, _jobs),
    "sacct.txt": Sample(_SACCT, _jobs),
    "jobs.swf": Sample(_SWF, _jobs),
    "pods.csv": Sample(_PODS, _jobs),
    "nodes.csv": Sample(_NODES, _nodes),
    "sinfo.txt": Sample(_SINFO, _nodes),
    "omnetpp.ini": Sample(_INI, lambda path: _pool(load_ini(path, "Busy", {}))),
    "table.csv": Sample(_TABLE, _table),
    "raw.csv": Sample(_ncu(details=False), _table),
    "details.csv": Sample(_ncu(details=True), _table),
    "model.json": Sample(json.dumps(_MODEL, indent=1), load_model),
    "smi.csv": Sample(_SMI, _energy),
    "dmon.log": Sample(_DMON, _energy),
    "dcgmi.log": Sample(_DCGM, _energy),
    "power.csv": Sample(_POWER_TRACE, _energy),
    "rows.jsonl": Sample(_ROWS, _rows),
}
