"""Measuring the suite on a card, and reading the result."""

from gpuvec.energy.calibration.folder import load_calibration

__all__ = ["load_calibration"]
