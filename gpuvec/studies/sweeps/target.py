"""A target for a metric's mean, such as wait_p95_s<1h."""

import operator
import re
from collections.abc import Mapping
from typing import NamedTuple

from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.units import SIZE, TIME
from gpuvec.results.columns import Metric, find_metric, units_of

_FORM = re.compile(r"([^<>=]+)(<=|>=|<|>|==?)([^<>=]+)")
_NUMBER = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)\s*(\D*)")
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Target(NamedTuple):
    metric: str
    relation: str
    value: float  # in the column's own unit

    def met_by(self, low: float, high: float) -> bool:
        """Whether all of an interval meets it."""
        return all(_TESTS[self.relation](end, self.value) for end in (low, high))


def read_target(text: str, metrics: Mapping[str, Metric], scenario: str) -> Target:
    def error(problem: str) -> InputError:
        return InputError(f"--until {quote(text)}: {problem}")

    if (match := _FORM.fullmatch(text)) is None:
        raise error('write "METRIC<VALUE" in quotes, as in "wait_p95_s<1h"; or use <=, > or >=')
    metric, relation = find_metric(match[1], metrics, scenario), match[2]
    try:
        value = _in_unit_of(metric, match[3].strip())
    except ValueError as problem:
        raise error(str(problem)) from None
    if relation.startswith("=") and value:
        raise error("a mean will not equal a value exactly; use < or >")
    if relation == "<" and not value:
        raise error("no metric is below 0; for none at all, write <=0")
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
