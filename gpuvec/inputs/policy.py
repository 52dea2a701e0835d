"""What routers, congestion controls, queue orders and placements have in common.

A policy is a class whose fields are its parameters. They are checked as a scenario's keys are,
and reach its methods as traced arrays, so that a sweep over them compiles once.
"""

import pkgutil
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from importlib import import_module
from inspect import getmembers_static, isfunction
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError, create_model, model_validator

from gpuvec.inputs.document import Document, plain
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.inputs.schema import Schema, Section, first_fault, rate, size, time, validate

Size = Annotated[int, size("0", "1TiB")]  # bytes
Time = Annotated[int, time("0", "10000d")]  # nanoseconds
Rate = Annotated[int, rate("1bps", "100Tbps")]  # bits per second
_STATIC = "static"
Number = TypeVar("Number")
Static = Annotated[Number, _STATIC]  # stays a Python number, so each value is compiled anew


class Policy(Section):
    """Its fields are its parameters, and each has a default."""

    model_config = ConfigDict(validate_default=True)

    role: ClassVar[str]  # the argument that takes it, and the start of its parameters' paths
    name: ClassVar[str]  # in rows and tables; by default that of the class
    version: ClassVar[int] = 1  # raise it when its results change, and old sweeps will not resume
    subsection: ClassVar[str] = ""  # of a built-in one's keys, within the section that names it
    is_built_in: ClassVar[bool]  # a subclass of one is a user's own
    _given: dict[str, Any]  # its parameters as they were written, units and all

    def __init__(self, **parameters: Any) -> None:
        try:
            super().__init__(**parameters)
        except ValidationError as error:
            raise InputError(first_fault(error, parameters, type(self).__name__)) from None

    # Without this, pydantic would check a document's values by calling the constructor.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="wrap")
    @classmethod
    def _remember(cls, given: Any, check: Callable[[Any], Self]) -> Self:
        policy = check(given := plain(given))
        policy._given = given
        return policy

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        return type(self)(**self._given | dict(update or {}))

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name, cls.is_built_in = vars(cls).get("name", cls.__name__), False

    @classmethod
    def from_keys(cls, section: BaseModel) -> Self:
        """A built-in one, from the checked section that `with_parameters` gave its keys."""
        keys = getattr(section, cls.subsection) if cls.subsection else section
        values = {key: getattr(keys, key) for key in cls.model_fields}
        return cast(Self, cls.model_construct(**values))


class Structure(NamedTuple):
    """The part of a policy that a compilation is for."""

    cls: type[Policy]
    static: tuple[tuple[str, Any], ...]
    traced: tuple[tuple[str, tuple[int, ...], str], ...]  # the shape and dtype of each

    def bind(self, parameters: Mapping[str, Any]) -> Any:
        """The policy, with these arrays as its parameters."""
        return self.cls.model_construct(**dict(self.static), **parameters)

    def overrides(self, method: str) -> bool:
        """Whether it replaces a method of its role's base class. One that does not is skipped."""
        return sum(method in vars(ancestor) for ancestor in self.cls.__mro__) > 1


def split(policy: Policy) -> tuple[Structure, dict[str, NDArray[Any]]]:
    """Its hashable structure, and its numbers and lists of numbers as int64 or float64 arrays."""
    static, traced = {}, {}
    for key, field in type(policy).model_fields.items():
        value = getattr(policy, key)
        entries = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(entry, int | float | str | None) for entry in entries):
            raise InputError(
                f"{policy.name}.{key}: {quote(value)} cannot be a parameter; "
                "use a number, text, true, false, or a flat list of those"
            )
        if _STATIC in field.metadata or not {*map(type, entries)} <= {int, float}:
            static[key] = tuple(entries) if entries is value else value
        else:
            traced[key] = np.asarray(value)
    shapes = tuple((key, array.shape, array.dtype.name) for key, array in traced.items())
    return Structure(type(policy), tuple(static.items()), shapes), traced


Role = TypeVar("Role", bound=Policy)


def discover(package: str, base: type[Role]) -> dict[str, type[Role]]:
    """The built-in policies of a package by name. Each is defined in the file of that name."""
    found = {}
    for module in pkgutil.iter_modules(import_module(package).__path__):
        for member in vars(import_module(f"{package}.{module.name}")).values():
            if isinstance(member, type) and issubclass(member, base) and member.name == module.name:
                found[module.name], member.is_built_in = member, True
    return found


def with_parameters(
    policies: Iterable[type[Policy]], subsection: str = ""
) -> Callable[[type[Schema]], type[Schema]]:
    """Adds to a section of a scenario a key for each parameter of these built-in policies."""
    fields: dict[str, Any] = {
        key: (field.annotation, copy(field))
        for policy in policies
        for key, field in policy.model_fields.items()
        if policy.subsection == subsection
    }
    return lambda base: create_model(
        base.__name__, __base__=base, __module__=base.__module__, **fields
    )


def ancestor(cls: type[Policy]) -> type[Policy]:
    """The built-in policy, or else the role's base class, that a class is or derives from."""
    return next(each for each in cls.__mro__ if each.__module__.startswith("gpuvec."))


def with_policy(document: Document, policy: Policy) -> Document:
    """The document, run under the caller's own policy. Its parameters' paths are ROLE.KEY."""
    _check_class(cls := type(policy))
    # A list is written out, so that a path can name one of its entries.
    defaults = cls.model_construct()
    given = {key: list(value) for key, value in defaults if isinstance(value, list | tuple)}
    paths = {f"{policy.role}.{key}": value for key, value in (given | policy._given).items()}
    return document.under(policy.role, cls).changed(paths)


def _check_class(cls: type[Policy]) -> None:
    """Refuses, or warns of, what a run would ignore."""
    base, name = ancestor(cls), cls.__name__
    if cls.__init__ is not Policy.__init__:
        raise InputError(f"{name}: a policy cannot have __init__; declare its parameters as fields")
    for key, field in cls.model_fields.items():
        if field.is_required():
            raise InputError(f"{name}.{key}: this parameter has no default; give it one")
        if hasattr(base, key):
            remedy = "remove its annotation to set that, or rename it"
            raise InputError(f"{name}.{key}: this parameter hides {base.__name__}.{key}; {remedy}")
    for key, _ in getmembers_static(cls, isfunction):
        if not hasattr(base, key) and not key.startswith("_"):
            remedy = "check its name or, if it is a helper, begin that with _"
            warn(f"{name}.{key}: gpuvec calls no such method of a {cls.role}; {remedy}")


def policy_in_force(document: Document, built_in: type[Role], section: BaseModel) -> Role:
    """The caller's own, if the document has one of that role, or else the one that it names."""
    if (own := document.policies.get(built_in.role)) is None:
        return built_in.from_keys(section)
    values = dict(validate(own.cls, own.parameters, document, built_in.role))
    base, fields = ancestor(own.cls), own.cls.model_fields
    for key, value in base.from_keys(section):  # what it inherits follows the scenario's keys
        if key not in own.parameters and fields[key].default == base.model_fields[key].default:
            values[key] = value
    policy: Role = own.cls.model_construct(**values)
    split(policy)
    return policy
