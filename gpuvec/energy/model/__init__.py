"""The energy model: fitting it, checking it and using it. None of this needs a GPU."""

from gpuvec.energy.model.fitting import fit
from gpuvec.energy.model.model import Model, load_model
from gpuvec.energy.model.prediction import Validation, kernel_watts, predict, validate

__all__ = ["Model", "Validation", "fit", "kernel_watts", "load_model", "predict", "validate"]
