"""A GPU's power and energy, from NVML as it runs or from a log. See docs/energy.md."""

from gpuvec.energy.power.live import measure
from gpuvec.energy.power.result import Energy, GpuEnergy

__all__ = ["Energy", "GpuEnergy", "measure"]
