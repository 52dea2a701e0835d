"""From what GPUs draw to what the meter shows, as the columns that both simulators have."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gpuvec.energy.draw import Draw
from gpuvec.results.columns import JOULES_PER_KWH, NEITHER, Metric

METRICS = {
    "energy_joules": Metric("Energy"),
    "energy_kwh": Metric("Electricity"),
    "energy_period_s": Metric("Period of the energy", NEITHER),
    "power_mean_watts": Metric("Power, mean"),
    "host_joules": Metric("Servers' energy", incidental=True),
    "facility_joules": Metric("Facility energy", incidental=True),
}
CHIEF = tuple(name for name in METRICS if name != "energy_kwh")  # tables choose their own units


class Watts(NamedTuple):
    """Means over a period. Each is a number, or an array by seed."""

    gpus: Any
    hosts: Any  # the servers, besides their GPUs
    facility: Any  # cooling and distribution


def metered(draw: Draw, gpu_watts: Any, servers: float) -> Watts:
    hosts = servers * (draw.host_watts or 0.0)
    return Watts(gpu_watts, hosts, (draw.pue - 1) * (gpu_watts + hosts))


def columns(parts: Iterable[Watts], seconds: Any) -> dict[str, Any]:
    watts = Watts(*map(sum, zip(*parts, strict=True)))
    joules = seconds * (total := sum(watts))
    return {
        "energy_joules": joules,
        "energy_kwh": joules / JOULES_PER_KWH,
        "energy_period_s": seconds,
        "power_mean_watts": total,
        "host_joules": seconds * watts.hosts,
        "facility_joules": seconds * watts.facility,
    }
