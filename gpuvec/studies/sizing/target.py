"""What `size` is asked to meet: a bound on a metric, for its mean or for most of the runs."""

import operator
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuvec.inputs.errors import InputError, blaming, quote
from gpuvec.inputs.units import SIZE, TIME
from gpuvec.results.columns import Metric, units_of
from gpuvec.results.intervals import seeds_to_bound_share
from gpuvec.studies.recorded import find_simulated

SEEDS, MOST_SEEDS = 64, 1_000_000
_FORM = re.compile(r"([^<>=]+)(<=|>=|<|>|==?)([^<>=]+)")
_HOW = 'write "METRIC<VALUE" in quotes, as in "wait_p95_s<1h"; or use <=, > or >='
_NUMBER = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)\s*(\D*)")
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Target(NamedTuple):
    """A bound on a metric, such as wait_p95_s<1h."""

    metric: str
    relation: str
    value: float  # in the column's own unit
    miss: float | None = None  # the share of runs that may miss it; with None, it is for the mean

    def met_by(self, value: float) -> bool:
        return bool(_TESTS[self.relation](value, self.value))

    def misses(self, rows: Any) -> int:
        """Count the runs that do not meet it, have no value, or were cut short."""
        met = _TESTS[self.relation](rows[self.metric], self.value) & (rows["status"] == "ok")
        return len(rows) - int(met.sum())


def read_target(text: str, metrics: Mapping[str, Metric], scenario: str) -> Target:
    with blaming(f"--until {quote(text)}"):
        if (match := _FORM.fullmatch(text)) is None:
            raise ValueError(_HOW)
        metric, relation = find_simulated(match[1], metrics, scenario), match[2]
        value = _in_unit_of(metric, match[3].strip())
        if relation.startswith("=") and value:
            raise ValueError("a mean will not equal a value exactly; use < or >")
        if relation == "<" and not value:
            raise ValueError("no metric is below 0; for none at all, write <=0")
    return Target(metric, relation if relation in _TESTS else "<=", value)


def _in_unit_of(metric: str, text: str) -> float:
    if (match := _NUMBER.fullmatch(text)) is None:
        raise ValueError(f"{quote(text)} is not a number of 0 or more; write it like 3600 or 0.5")
    units = {"": 1.0} | units_of(metric)
    if "utilization" in metric:
        units["%"] = 0.01
    if match[2] in units:
        return float(match[1]) * units[match[2]]
    if "s" in units:
        return TIME.parse(text) / TIME.grains * units["s"]
    if "B" in units:
        return SIZE.parse(text)
    others = f", or use {', '.join(filter(None, units))}" * (len(units) > 1)
    raise ValueError(f"{metric} is not in {match[2]}; leave the unit out{others}")


def check_seeds(count: int, miss: float | None, sameness: str | None) -> None:
    """Refuse seeds that could not show the target to be met, whatever they gave."""
    if miss is not None:
        _check_miss(count, miss, sameness)
    if not (1 if sameness else 2) <= count <= MOST_SEEDS:
        raise InputError(f"--seeds: an interval needs 2 to {MOST_SEEDS:,}; try {SEEDS}")


def _check_miss(count: int, miss: float, sameness: str | None) -> None:
    option = f"--miss {100 * miss:g}%"
    if miss == 0:
        raise InputError(f"{option}: no number of seeds shows that no run ever misses; try 1%")
    if not 0 < miss < 1:
        raise InputError(f"{option}: use a share between 0 and 100%, written like 5% or 0.05")
    if sameness:
        raise one_observation(sameness)
    needed = seeds_to_bound_share(max(miss, 1 / MOST_SEEDS))
    if needed > MOST_SEEDS:
        raise InputError(f"{option}: that takes over {MOST_SEEDS:,} seeds; allow a larger share")
    if count < needed:
        raise InputError(
            f"{option}: the seeds are too few to show that, even if none of the {count:,} misses; "
            f"use --seeds {needed} or more"
        )


def one_observation(sameness: str) -> InputError:
    return InputError(
        f"--miss: identical seeds are one observation, which bounds no share; leave it out, or "
        f"make them differ. {sameness.removesuffix('.')}"
    )
