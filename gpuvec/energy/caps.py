"""How a power cap slows a GPU's computation, and lowers its power."""

from typing import Any, NamedTuple

import numpy as np

MEASURED_ON = "the P100, V100, RTX 6000 and A40"
LEAST_MEASURED = 1 / 3  # of a card's limit


class Curve(NamedTuple):
    """Powers are shares of the card's limit. It has no pole, so no best cap lies at an edge."""

    burst: float  # a job's bursts over its mean power. A cap acts once it is below them
    scale: float
    exponent: float
    relief: float  # the elasticity of mean power to the cap

    def at(self, cap: Any, free: Any) -> tuple[Any, Any]:
        """The slowdown and the mean power of work that draws `free` with no cap. Takes arrays."""
        depth = np.maximum(np.log(np.minimum(self.burst * free, 1) / cap), 0)
        power = np.minimum(free * np.exp(-self.relief * depth), cap)
        return np.exp(self.scale * depth**self.exponent), power


# Fitted by analysis/power_caps.py to the measurements of You, Chung and Chowdhury (Zeus, NSDI 2023,
# Apache-2.0). On a job left out, its mean error is 6.4% in time and 6.8% in energy.
CURVE = Curve(burst=1.241, scale=0.957, exponent=2.711, relief=0.777)
