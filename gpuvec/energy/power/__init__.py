"""A GPU's power and energy, from NVML as it runs or from a log. See docs/energy-measure.md."""

from gpuvec.energy.power.live import measure
from gpuvec.energy.power.nvml import open_gpu
from gpuvec.energy.power.result import Energy, GpuEnergy
from gpuvec.energy.power.sampler import Sampler
from gpuvec.energy.power.samples import Sample, steady_power
from gpuvec.energy.power.smi_energy import integrate_log

__all__ = [
    "Energy",
    "GpuEnergy",
    "Sample",
    "Sampler",
    "integrate_log",
    "measure",
    "open_gpu",
    "steady_power",
]
