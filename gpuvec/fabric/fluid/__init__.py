"""A fluid model of the fabric, for gradients by reverse-mode autodiff (docs/fluid-model.md).

Importing this package and calling `check` do not import JAX.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from gpuvec.fabric.fluid.support import check
from gpuvec.fabric.model.scenario import Scenario

if TYPE_CHECKING:
    from jax import Array

__all__ = ["check", "model"]


def model(
    scenario: Scenario, paths: Sequence[str], metric: str
) -> Callable[[Mapping[str, Array], Array], Array]:
    """A function of {path: value} and uint32 seeds [n], which gives the metric [n].

    Values are in bytes, seconds and bit/s. A seed that passes `time_limit` gives NaN, and so does
    its gradient. The step and the horizon follow the values.
    """
    check(scenario, paths, metric)
    from gpuvec.fabric.fluid.run import build

    return build(scenario, paths, metric)
