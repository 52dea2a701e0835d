"""The numbers of a scenario as floats, for searching and tuning: bytes, seconds, bit/s or watts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, get_args, get_origin

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from gpuvec.inputs.errors import InputError, blaming, quote, suggest
from gpuvec.inputs.schema import Quantity
from gpuvec.inputs.units import Unit

_NOT_SETTINGS = ("seed", "version")


@dataclass(frozen=True)
class Setting:
    """The number, or list of numbers, at a dotted path."""

    path: str
    unit: Unit | None
    grain: float  # the step between its values, or 0 if it is continuous
    least: float
    most: float
    value: NDArray[np.float64] | None = None  # an axis for a list; None if the scenario has none
    resolution: float = 0.0  # a smaller change than this may leave a run as it was

    @property
    def whole(self) -> bool:
        """Whether it counts something."""
        return self.unit is None and self.grain > 0

    def at(self, value: Any) -> "Setting":
        """With a value as the schema holds it."""
        grains = self.unit.grains if self.unit else 1
        return replace(self, value=None if value is None else np.asarray(value, float) / grains)

    def read(self, text: object) -> float:
        """One number, as a scenario would have it."""
        with blaming(self.path):
            number = self.unit.parse(text) / self.unit.grains if self.unit else _number(text)
            if self.whole and not number.is_integer():
                raise ValueError(f"{quote(text)} is not a whole number; write one")
        if not self.least <= number <= self.most:
            top = f"to {self.write(self.most)}" if self.most < math.inf else "or more"
            raise InputError(
                f"{self.path}: {quote(text)} is out of range; use {self.write(self.least)} {top}"
            )
        return number

    def rounded(self, number: float, digits: int) -> float:
        """To significant digits, in the unit that it would be written in. A count keeps all."""
        if self.unit is None:
            return float(round(number) if self.whole else f"{number:.{digits}g}")
        grains = number * self.unit.grains
        size = max([size for _, size in self.unit.spellings if size <= grains], default=1)
        return round(Fraction(f"{grains / size:.{digits}g}") * size) / self.unit.grains

    def write(self, value: Any) -> Any:
        """The nearest that a scenario can have, of a number or a list of them."""
        if np.ndim(value):
            return [self.write(entry) for entry in value]
        if self.unit:
            return self.unit.write(round(float(value) * self.unit.grains))
        return round(float(value)) if self.grain else float(value)


def _number(text: object) -> float:
    try:
        number = float(str(text))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{quote(text)} is not a number; write it like 8 or 0.5, with no unit")
    return number


def find_setting(spec: BaseModel, path: str, source: str, skip: int = 0) -> Setting:
    """In a validated scenario, or in the section that the first `skip` parts of `path` lead to."""
    where, parts = f"{source}: {path}", path.split(".")
    node: Any = spec
    traits: list[Any] = []
    for depth, part in list(enumerate(parts))[skip:]:
        above = ".".join(parts[:depth])
        if node is None:
            raise InputError(f"{where}: the scenario has no {above}; set that first")
        if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
            node = node[int(part)]
        elif isinstance(node, list):
            raise InputError(f"{where}: {above} is a list of {len(node)}; use an index below that")
        elif isinstance(node, BaseModel) and (field := type(node).model_fields.get(part)):
            node, traits = getattr(node, part), [*_traits(field.annotation), *field.metadata]
        else:
            known = type(node).model_fields if isinstance(node, BaseModel) else [above]
            raise InputError(f"{where}: unknown key {quote(part)}; {suggest(part, known)}")
    if path in _NOT_SETTINGS or not (int in traits or float in traits):
        raise InputError(f"{where}: not a number that can be varied; name one, or use a sweep")
    for trait in traits:
        if isinstance(quantity := getattr(trait, "func", None), Quantity):
            grain, least, most = (n / quantity.unit.grains for n in (1, *quantity.limits))
            return Setting(path, quantity.unit, grain, least, most).at(node)
    least = max((trait.ge for trait in traits if hasattr(trait, "ge")), default=0)
    most = min((trait.le for trait in traits if hasattr(trait, "le")), default=math.inf)
    return Setting(path, None, float(int in traits), least, most).at(node)


def _traits(annotation: Any) -> Iterator[Any]:
    """The types and constraints inside an annotation."""
    if get_origin(annotation) is None:
        yield annotation
        yield from getattr(annotation, "metadata", ())
    for inner in get_args(annotation):
        yield from _traits(inner)


def read_range(setting: Setting, ends: Any) -> tuple[float, float]:
    """From "LOW..HIGH", or a pair."""
    pair = ends.split("..") if isinstance(ends, str) else ends
    if not isinstance(pair, list | tuple) or len(pair) != 2 or "..." in str(ends):
        raise InputError(f"{setting.path}: {quote(ends)} is not a range; write LOW..HIGH")
    low, high = map(setting.read, pair)
    if low >= high:
        raise InputError(f"{setting.path}: {quote(ends)} does not rise; put the lower end first")
    return low, high
