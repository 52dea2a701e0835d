"""The parts that scenario schemas are made of, and their errors in a user's words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from gpuvec.inputs import units
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, quote, suggest

FORMAT_VERSION = 1
SEED_LIMIT = 2**32
_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:-|\N{EN DASH}|\.\.)\s*([0-9]{1,9})\s*")
_MOST_HOSTS = 2**21


@dataclass(frozen=True)
class Quantity:
    """Reads a value with a unit, as an integer within limits."""

    unit: units.Unit
    low: str
    high: str

    @cached_property
    def limits(self) -> tuple[int, int]:
        return self.unit.parse(self.low), self.unit.parse(self.high)

    def __call__(self, value: object) -> int:
        if not self.limits[0] <= (number := self.unit.parse(value)) <= self.limits[1]:
            raise ValueError(f"{quote(value)} is out of range; use {self.low} to {self.high}")
        return number


def _quantity(unit: units.Unit, low: str, high: str) -> BeforeValidator:
    return BeforeValidator(Quantity(unit, low, high))


size, time, rate, power, operations = (
    partial(_quantity, unit)
    for unit in (units.SIZE, units.TIME, units.RATE, units.POWER, units.FLOPS)
)


def word(*choices: str) -> BeforeValidator:
    """One of a few words, in any letter case."""

    def check(value: object) -> str:
        text = str(value).strip().lower()
        if text not in choices:
            raise ValueError(f"{quote(value)} is not supported; {suggest(text, choices)}")
        return text

    return BeforeValidator(check)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number; write a number")
    return value


def _whole(value: object) -> object:
    if isinstance(value, str):
        units.check_not_grouped(value)
    return _not_boolean(value)


def _file_name(value: object) -> str:
    if not isinstance(value, str | Path) or not str(value).strip():
        raise ValueError(f"{quote(value)} should be the name of a file, in double quotes")
    if re.search(r"[\x00-\x1f]", str(value)):  # JSON reads the \n of logs\new.csv as a new line
        raise ValueError(f"{quote(value)} has a control character; write a path with / and not \\")
    return str(value)


def _spelt_out(value: object) -> object:
    """Hosts, with each range such as "0-63" replaced by its numbers."""
    if not isinstance(value, str | list):
        return value
    hosts: list[object] = []
    for entry in value.split(",") if isinstance(value, str) else value:
        if isinstance(entry, str) and (match := _RANGE.fullmatch(entry)):
            first, last = map(int, match.groups())
            if last < first:
                raise ValueError(f"{quote(entry)} does not rise; put the lower end first")
            if len(hosts) + last - first >= _MOST_HOSTS:
                raise ValueError(
                    f"{quote(entry)} is past the {_MOST_HOSTS:,} hosts of any scenario"
                )
            hosts += range(first, last + 1)
        elif isinstance(value, str) and not entry.strip().isdecimal():
            raise ValueError(f'{quote(value)} should be a list, in [brackets], or like "0-63"')
        else:
            hosts.append(entry)
    return hosts


def entries(least: int = 0, most: int | None = None) -> Any:
    """For a list. Checking stops at its first fault, as only that one is reported."""
    return Field(min_length=least or None, max_length=most, fail_fast=True)


host_ranges = BeforeValidator(_spelt_out)
FileName = Annotated[str, BeforeValidator(_file_name)]
Whole = Annotated[int, BeforeValidator(_whole)]
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Share = Annotated[Number, Field(ge=0, le=1)]


def ends_after_it_begins(fault: Any) -> Any:
    """A model validator for a section with `at` and `until`."""
    if fault.until is not None and fault.until <= fault.at:
        raise ValueError("'until' is not after 'at'; both count from the start of the run")
    return fault


class Section(BaseModel):
    """A JSON object whose keys are all known."""

    model_config = ConfigDict(frozen=True, defer_build=True)  # each command needs only a few

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, content: object) -> object:
        if isinstance(content, dict):
            known = cls.model_fields
            for key in content:
                if key in known:
                    continue
                for name, field in known.items():
                    if key in getattr(field.annotation, "model_fields", ()):
                        raise ValueError(f"unknown key {quote(key)}; did you mean '{name}.{key}'?")
                raise ValueError(f"unknown key {quote(key)}; {suggest(str(key), known)}")
        return content


class TopLevel(Section):
    """The keys that every kind of scenario has."""

    kind: str = "fabric"
    version: Whole = FORMAT_VERSION
    description: str = ""
    seed: Annotated[Whole, Field(ge=0, lt=SEED_LIMIT)] = 1

    @model_validator(mode="before")
    @classmethod
    def _readable_version(cls, content: dict[str, Any]) -> dict[str, Any]:
        # Before the keys are checked: a later format may well have new ones.
        if str(content.get("version", FORMAT_VERSION)).removesuffix(".0") != str(FORMAT_VERSION):
            raise ValueError(
                f"version: this gpuvec reads format {FORMAT_VERSION}; upgrade it, or fix the number"
            )
        return content


Schema = TypeVar("Schema", bound=Section)


def validate(schema: type[Schema], content: Any, document: Document, at: str = "") -> Schema:
    """Check `content`, found at the dotted path `at`, and report its first fault."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{document.source}: {first_fault(error, content, at)}") from None


def first_fault(error: ValidationError, content: Any, at: str = "") -> str:
    """Its dotted path, and what to do about it."""
    fault = error.errors()[0]
    path = ".".join(filter(None, [at, *_path(content, fault["loc"])]))
    return f"{path}: {_explain(fault)}" if path else _explain(fault)


def _path(content: Any, location: tuple[int | str, ...]) -> Iterator[str]:
    """The location, as far as the user wrote it: a single value may stand for a list of one."""
    for part in location:
        if not isinstance(content, dict | list | tuple):
            return
        yield str(part)
        content = (content if isinstance(content, dict) else dict(enumerate(content))).get(part)


def _explain(fault: ErrorDetails) -> str:
    match fault["type"]:
        case "value_error":
            return str(fault["ctx"]["error"])
        case "missing":
            return "this key is required; add it"
        case "model_type" | "dict_type":
            return f"{quote(fault['input'])} should be an object, in {{braces}}"
        case "list_type":
            return f"{quote(fault['input'])} should be a list, in [brackets]"
        case "int_parsing" | "float_parsing":
            return f"{quote(fault['input'])} is not a number; write digits, with no comma or unit"
        case "too_long":
            return f"too many entries; give at most {fault['ctx']['max_length']:,}"
        case "too_short":
            return f"too few entries; give at least {fault['ctx']['min_length']}"
    return fault["msg"].replace("Input", quote(fault["input"]), 1)
