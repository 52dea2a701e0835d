"""A GPU's power and energy, from NVML as it runs or from a log. See docs/energy-measure.md."""

from gpuvec.energy.power.live import PowerSampler, measure
from gpuvec.energy.power.nvml import open_gpu
from gpuvec.energy.power.samples import Energy, GpuEnergy, PowerSample, steady_power
from gpuvec.energy.power.smi_log import integrate_log

__all__ = [
    "Energy",
    "GpuEnergy",
    "PowerSample",
    "PowerSampler",
    "integrate_log",
    "measure",
    "open_gpu",
    "steady_power",
]
