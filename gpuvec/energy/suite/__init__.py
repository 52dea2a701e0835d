"""The kernels and workloads that a calibration runs. Only `prepare` and `launch` need CuPy."""

from gpuvec.energy.suite.benchmark import Card, Prepared, describe_card
from gpuvec.energy.suite.catalogue import REFERENCE, benchmarks

__all__ = ["REFERENCE", "Card", "Prepared", "benchmarks", "describe_card"]
