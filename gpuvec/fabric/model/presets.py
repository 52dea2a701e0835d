"""The systems that `topology.preset` names, and the keys that follow from a number of GPUs.

docs/servers.md gives the source of each figure, and docs/validation.md the fitted ones.
"""

import math
from typing import Any, NamedTuple

from gpuvec.fabric.model import keys
from gpuvec.inputs.errors import InputError


class Preset(NamedTuple):
    gpu: dict[str, Any]
    server: dict[str, Any]
    rails: bool
    nic_rate: int
    hosts_per_leaf: int
    ports: int  # of a switch


PRESETS = {
    "dgx-a100": Preset(
        gpu={"flops": "312TFLOPS", "memory": "80GB", "memory_bandwidth": "2039GB/s"}
        | {
            "matmul_efficiency": 0.887,
            "attention_efficiency": 0.327,
            "memory_efficiency": 0.665,
            "sharding_passes": 5.84,
        },
        server={"gpus": 8, "bandwidth": "300GB/s", "efficiency": 0.8},
        rails=True,
        nic_rate=200 * 10**9,
        hosts_per_leaf=20,
        ports=40,
    ),
    "dgx-h100": Preset(
        gpu={"flops": "989TFLOPS"},  # its other figures are the defaults
        server={"gpus": 8, "bandwidth": "450GB/s", "efficiency": 0.8},
        rails=True,
        nic_rate=400 * 10**9,
        hosts_per_leaf=32,
        ports=64,
    ),
    # Each rack has four leaves of its own, so all traffic between racks crosses a spine.
    "gb200-nvl72": Preset(
        gpu={"flops": "2500TFLOPS", "memory": "186GB", "memory_bandwidth": "8TB/s"},
        server={"gpus": 72, "bandwidth": "900GB/s", "efficiency": 0.8},
        rails=False,
        nic_rate=400 * 10**9,
        hosts_per_leaf=18,
        ports=64,
    ),
}
assert tuple(PRESETS) == keys.PRESETS
_USUAL_SERVERS = 8  # where `gpus` is not given, and there are no rails whose group could be filled


def filled(spec: keys.Fabric, where: str) -> keys.Fabric:
    """With the keys that its preset and its oversubscription stand for, unless they are given."""
    topology = spec.topology
    if topology.preset:
        spec = with_gpu(spec, topology.preset)
        topology = _from_preset(topology, PRESETS[topology.preset])
    if "oversubscription" in topology.model_fields_set or topology.preset:
        topology = _oversubscribed(topology, spec.topology.model_fields_set, where)
    return spec.model_copy(update={"topology": topology})


def with_gpu(spec: keys.Fabric, preset: str) -> keys.Fabric:
    """With the figures of that preset's GPU, unless they are given."""
    return spec.model_copy(update={"gpu": over(keys.Gpu(**PRESETS[preset].gpu), spec.gpu)})


def over(defaults: Any, given: Any) -> Any:
    return defaults.model_copy(update={key: getattr(given, key) for key in given.model_fields_set})


def _from_preset(topology: keys.Topology, preset: Preset) -> keys.Topology:
    given, server = topology.model_fields_set, keys.Server(**preset.server)
    if "server" in given:
        server = topology.server and over(server, topology.server)  # type: ignore[assignment]
    rails = topology.rails if "rails" in given else preset.rails and server is not None
    new: dict[str, Any] = {"server": server, "rails": rails}
    if not topology.file:
        size = server.gpus if server else 1
        new |= {"bandwidth": preset.nic_rate} | _counts(
            topology, preset, size, size if rails else 1
        )
    return topology.model_copy(update={k: x for k, x in new.items() if k not in given - {"server"}})


def _counts(topology: keys.Topology, preset: Preset, server: int, rails: int) -> dict[str, int]:
    """Groups of one leaf for each rail are filled in turn. Two tiers serve while they can."""
    given = topology.model_fields_set
    per_leaf = topology.hosts_per_leaf if "hosts_per_leaf" in given else preset.hosts_per_leaf
    if topology.gpus is None and "leaves" in given:
        return {"hosts_per_leaf": per_leaf}
    gpus = topology.gpus or server * (per_leaf if rails > 1 else _USUAL_SERVERS)
    if "hosts_per_leaf" not in given:
        per_leaf = min(per_leaf, math.ceil(gpus / rails))
    groups = math.ceil(gpus / (rails * per_leaf))
    if "leaves" in given:
        leaves = topology.leaves
    elif "pods" in given or groups * rails <= preset.ports:
        leaves = rails * math.ceil(groups / topology.pods)
    else:
        leaves = rails * max(preset.ports // 2 // rails, 1)
    pods = math.ceil(groups * rails / leaves)
    return {"gpus": gpus, "hosts_per_leaf": per_leaf, "leaves": leaves, "pods": pods}


def _oversubscribed(topology: keys.Topology, given: set[str], where: str) -> keys.Topology:
    """Fewer spines. Where the ratio does not divide a leaf's hosts, their links are slower too."""
    if others := sorted(given & {"file", "spines", "uplink_bandwidth"}):
        if "oversubscription" in given:
            raise InputError(
                f"{where}.oversubscription: '{others[0]}' sets this too; remove one of them"
            )
        if others != ["uplink_bandwidth"]:
            return topology
    needed = topology.hosts_per_leaf / topology.oversubscription
    new: dict[str, Any] = {"spines": math.ceil(needed)}
    if new["spines"] != needed:
        new["uplink_bandwidth"] = [round(topology.bandwidth * needed / new["spines"])]
    return topology.model_copy(update=new)
