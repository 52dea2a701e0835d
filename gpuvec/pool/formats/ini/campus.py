"""The campus's modules and parameters, and where each one goes in a scenario."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from gpuvec.inputs.document import bundled, read_document
from gpuvec.pool.formats.ini import values
from gpuvec.pool.policies import PLACEMENTS, QUEUES

MAX_FLOWS = 128  # on each VLAN
FLOW_COUNT = "numBackgroundFlowsPerVlan"

Reader = Callable[[str], Any]
Place = tuple[str | int, ...]


class Slot(NamedTuple):
    """A place in a scenario, and how to read a value for it."""

    place: Place
    read: Reader


def flow_count(text: str) -> int:
    if not 0 <= (count := values.whole(text)) <= MAX_FLOWS:
        raise ValueError(f"{count} is out of range; use 0 to {MAX_FLOWS}")
    return count


# For each kind of module, its parameters with their keys in a scenario.
PARAMETERS: dict[str, dict[str, tuple[str, Reader]]] = {
    "host": {
        "gpuSlots": ("gpus", values.whole),
        "beaconInterval": ("beacon_interval", values.time),
    },
    "client": {
        "jobIaMean": ("interarrival", values.time),
        "jobDurationMean": ("duration", values.time),
        "gpuRequirement": ("gpus", values.whole),
        "maxJobs": ("max_jobs", values.cap),
        "startTime": ("start", values.time),
    },
    "bus": {
        "datarate": ("bandwidth", values.rate),
        "delay": ("delay", values.time),
        "channel.datarate": ("bandwidth", values.rate),
        "channel.delay": ("delay", values.time),
    },
    "router": {"forwardingDelay": ("router_delay", values.time)},
    "scheduler": {
        "policy": ("placement", values.choice(PLACEMENTS)),
        "queue": ("queue", values.choice(QUEUES)),
    },
    "flow": {
        "packetSize": ("packet_size", values.size),
        "burstSize": ("burst_size", values.whole),
        "packetInterval": ("packet_interval", values.time),
        "burstInterval": ("burst_interval", values.time),
        "maxBursts": ("max_bursts", values.cap),
        "startTime": ("start", values.time),
    },
}
FLOWS = Slot(("background",), flow_count)
TIMES = {
    "sim-time-limit": Slot(("time_limit",), values.time),
    "warmup-period": Slot(("warmup",), values.time),
}


class Campus:
    def __init__(self, name: str) -> None:
        self.name = name
        self.base = base = read_document(bundled()["no-background"], {}).content
        for key in ("hosts", "clients"):
            base[key] = [group | {"count": 1} for group in base[key] for _ in range(group["count"])]
        self.vlans = sorted({host["vlan"] for host in base["hosts"]})
        base["network"]["buses"] = [{"vlan": vlan} for vlan in self.vlans]

    def _modules(self, flows: int) -> Iterator[tuple[str, int | None, Place]]:
        """Each kind of module, how many there are if it is a vector, and its place."""
        yield "host", len(self.base["hosts"]), ("hosts",)
        yield "client", len(self.base["clients"]), ("clients",)
        yield "bus", len(self.vlans), ("network", "buses")
        yield "router", None, ("network",)
        yield "scheduler", None, ("scheduler",)
        yield "flow", flows * len(self.vlans), FLOWS.place

    def modules(self, flows: int) -> str:
        return ", ".join(
            kind if count is None else f"{kind}[0..{count - 1}]"
            for kind, count, _ in self._modules(flows)
            if count != 0
        )

    def slots(self, flows: int) -> dict[str, Slot]:
        """Every parameter by its full path, with `flows` background flows on each VLAN."""
        slots = {f"{self.name}.{FLOW_COUNT}": FLOWS}
        for kind, count, place in self._modules(flows):
            members = {kind: place}
            if count is not None:
                members = {f"{kind}[{index}]": (*place, index) for index in range(count)}
            for module, at in members.items():
                for parameter, (key, read) in PARAMETERS[kind].items():
                    slots[f"{self.name}.{module}.{parameter}"] = Slot((*at, key), read)
        return slots

    def scenario(self, settings: Mapping[Slot, Any]) -> dict[str, Any]:
        content = deepcopy(self.base)
        each = range(settings.get(FLOWS, 0))
        flows = content["background"] = [{"vlan": v, "count": 1} for v in self.vlans for _ in each]
        for (place, _), value in settings.items():
            # Another point of the study may have more flows than this one.
            if place[0] == "background" and (len(place) == 1 or int(place[1]) >= len(flows)):
                continue
            node: Any = content
            for part in place[:-1]:
                node = node[part]
            node[place[-1]] = value
        return content
