"""An instruction-level energy model of a GPU: measuring it, fitting it and using it.

The names below are imported on first use, since reading a scenario needs none of them.
"""

from typing import TYPE_CHECKING

from gpuvec.inputs.errors import MeasurementError
from gpuvec.runtime.deferred import on_first_use

if TYPE_CHECKING:
    from gpuvec.energy.model import Model, Validation, fit, load_model, predict, validate
    from gpuvec.energy.power import Energy, GpuEnergy, measure

__all__ = ["Energy", "GpuEnergy", "MeasurementError", "Model", "Validation"]
__all__ += ["fit", "load_model", "measure", "predict", "validate"]
__getattr__ = on_first_use(__name__)
