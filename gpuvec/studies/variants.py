"""The variants of a scenario: under other policies, or with other values at dotted paths."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from gpuvec.fabric.policies import CONTROLS, ROUTERS
from gpuvec.fabric.policies.base import Control, Router
from gpuvec.inputs.arguments import wrong_type
from gpuvec.inputs.document import Document, typed_value
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.inputs.policy import Policy, with_policy
from gpuvec.inputs.settings import Setting, find_setting
from gpuvec.pool.policies import PLACEMENTS, QUEUES
from gpuvec.pool.policies.base import Placement, QueueOrder
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.importing import import_policy, is_reference
from gpuvec.studies.simulators import SIMULATORS

# What the argument of a role takes: a policy, or text, or a list of those. Text has built-in
# names and MODULE:CLASS, with commas between them.
Choices = str | Policy | Iterable[str | Policy] | None


class Role(NamedTuple):
    """A place in a simulator that a policy fills. The argument that takes one has its name."""

    kind: str  # of the scenarios that have it
    section: str  # of a scenario, with the keys of the built-in policies
    key: str  # within that section, which names one of them
    base: type[Policy]
    built_in: Mapping[str, type[Policy]]

    @property
    def path(self) -> str:
        return f"{self.section}.{self.key}"


ROLES = {
    "router": Role("fabric", "routing", "policy", Router, ROUTERS),
    "control": Role("fabric", "transport", "control", Control, CONTROLS),
    "queue": Role("pool", "scheduler", "queue", QueueOrder, QUEUES),
    "placement": Role("pool", "scheduler", "placement", Placement, PLACEMENTS),
}
_SHORTHANDS = {"router": {"both": ("ecmp", "adaptive")}}


def with_policies(
    scenario: Scenario, choices: Mapping[str, Choices], parameters: Mapping[str, Any] | None = None
) -> Scenario:
    """The scenario, with a variant for each combination of the policies given by role.

    `parameters` has paths like `router.x`. Text may cause an import, so it must be the caller's own
    and never from a file or a request.
    """
    chosen = {
        role: _labelled(role, _read(role, given, scenario))
        for role, given in choices.items()
        if given is not None
    }
    if not chosen and not parameters:
        return scenario
    documents, columns = [], []
    for variant, labels in product(scenario.variants, product(*chosen.values())):
        document, varied = variant.document, dict(variant.varied)
        for role, label in zip(chosen, labels, strict=True):
            document = _under(document, chosen[role][label])
            if len(chosen[role]) > 1:
                varied[role] = label
        documents.append(document)
        columns.append(varied)
    with warnings.catch_warnings(action="ignore"):  # it gave them when it was loaded
        parsed = map(SIMULATORS[scenario.kind].parse, _changed(documents, parameters or {}))
        points = (
            replace(own, varied=varied, repeat=scenario.repeat)
            for own, varied in zip(parsed, columns, strict=True)
        )
        return replace(scenario, points=tuple(points))


def _read(role: str, given: Any, scenario: Scenario) -> list[Policy]:
    """The policies that an argument names, once they are known to suit the scenario."""
    if ROLES[role].kind != scenario.kind:
        others = " or ".join(name for name, own in ROLES.items() if own.kind == scenario.kind)
        raise InputError(
            f"{scenario.name}: a {scenario.kind} has no choice of {role}; leave it out, or choose "
            f"its {others}"
        )
    if len({getattr(variant, role).name for variant in scenario.variants}) > 1:
        raise InputError(f"{scenario.name}: its {role} is varied already; vary it in one place")
    single = isinstance(given, str | Policy | Mapping) or getattr(given, "ndim", None) == 0
    policies: list[Policy] = []
    for entry in given if isinstance(given, Iterable) and not single else [given]:
        for word in entry.split(",") if isinstance(entry, str) else [entry]:
            if not isinstance(word, str):
                policies.append(_checked(role, word))
            elif is_reference(word):
                policies.append(_checked(role, import_policy(role, word.strip())))
            else:
                policies += built_in(role, word, ", or MODULE:CLASS for your own")
    if not policies:
        raise InputError(f"{role}: the list is empty; name at least one, or leave it out")
    return policies


def built_in(role: str, word: str, otherwise: str = "") -> list[Policy]:
    """The policies of that name or shorthand, with no import. An error may end in `otherwise`."""
    classes, shorthands = ROLES[role].built_in, _SHORTHANDS.get(role, {})
    if (name := word.lower().replace(" ", "")) not in (known := [*classes, *shorthands]):
        remedy = suggest(name, known)
        remedy += "" if remedy.endswith("?") else otherwise
        raise InputError(f"unknown {role} {quote(word.strip())}; {remedy}")
    return [classes[each]() for each in shorthands.get(name, [name])]


def _checked(role: str, given: object) -> Policy:
    base = ROLES[role].base.__name__
    if isinstance(given, type) and issubclass(given, Policy):
        raise InputError(f"{role}: {given.__name__} is a class; give one, as {given.__name__}()")
    if not isinstance(given, Policy):
        raise wrong_type(role, given, f"a name, a gpuvec.policies.{base}, or a list of those")
    if not isinstance(given, ROLES[role].base):
        its = getattr(given, "role", None)
        remedy = (
            f"give it as the {its}" if its in ROLES else f"derive it from gpuvec.policies.{base}"
        )
        raise InputError(f"{role}: {type(given).__name__} is not a {base}; {remedy}")
    return given


def _labelled(role: str, policies: list[Policy]) -> dict[str, Policy]:
    """Label each distinct policy by its name, and by its parameters if the name is shared."""
    distinct = {(type(policy), _arguments(policy)): policy for policy in policies}
    names = Counter(policy.name for policy in distinct.values())
    labelled: dict[str, Policy] = {}
    for (_, arguments), policy in distinct.items():
        label = policy.name + f"({arguments})" * bool(arguments and names[policy.name] > 1)
        if label in labelled:
            raise InputError(
                f"{role}: two are called {quote(label)}; give one class another `name`"
            )
        labelled[label] = policy
    return labelled


def _arguments(policy: Policy) -> str:
    return " ".join(f"{key}={typed_value(value)}" for key, value in sorted(policy._given.items()))


def _under(document: Document, policy: Policy) -> Document:
    """A built-in policy goes into the scenario's keys, and keeps those that it was not given."""
    role = ROLES[policy.role]
    if policy.name not in role.built_in:
        return with_policy(document, policy)
    if role.built_in[policy.name] is not type(policy):
        raise InputError(
            f"{policy.role}: {quote(policy.name)} is built in; give yours another `name`"
        )
    section = ".".join(filter(None, [role.section, policy.subsection]))
    keys = {f"{section}.{key}": value for key, value in policy._given.items()}
    document = document.under(policy.role, None)
    return document.changed({role.path: policy.name} | keys)


def role_of(path: str) -> str | None:
    """The role, if the path is that of a parameter of a caller's own policy, like `router.x`."""
    role, dot, _ = path.partition(".")
    return role if dot and role in ROLES else None


def _has(document: Document, path: str) -> bool:
    if (role := role_of(path)) is None:
        return True
    own = document.policies.get(role)
    return own is not None and path.split(".")[1] in own.cls.model_fields


def _require(documents: Sequence[Document], path: str) -> None:
    """Refuse a policy's parameter that none of these variants has."""
    if any(_has(document, path) for document in documents):
        return
    role, key, *_ = path.split(".")
    own = [document.policies[role].cls for document in documents if role in document.policies]
    where = f"{documents[0].source}: {path}"
    if not own:
        raise InputError(
            f"{where}: no {role} of your own is given, and only that has such paths; give one, "
            f"or use the keys of a built-in one, which are in '{ROLES[role].section}'"
        )
    known = dict.fromkeys(name for cls in own for name in cls.model_fields)
    remedy = suggest(key, known) if known else "declare it as a field of the class"
    raise InputError(f"{where}: {own[0].name} has no parameter {quote(key)}; {remedy}")


def _changed(documents: Sequence[Document], overrides: Mapping[str, Any]) -> list[Document]:
    for path in overrides:
        _require(documents, path)
    return [
        document.changed({path: new for path, new in overrides.items() if _has(document, path)})
        for document in documents
    ]


def changed_together(variants: Sequence[Scenario], overrides: Mapping[str, Any]) -> list[Scenario]:
    """Set dotted paths in each variant. A policy's parameter goes to those that have it."""
    documents = _changed([variant.document for variant in variants], overrides)
    return list(map(SIMULATORS[variants[0].kind].parse, documents))


def changed(variant: Scenario, overrides: Mapping[str, Any]) -> Scenario:
    """One variant, with new values at dotted paths."""
    return changed_together([variant], overrides)[0]


def with_settings(scenario: Scenario, overrides: Mapping[str, Any]) -> Scenario:
    """The scenario, with new values at dotted paths in each of its variants."""
    pairs = zip(changed_together(scenario.variants, overrides), scenario.variants, strict=True)
    points = tuple(replace(new, varied=old.varied, repeat=old.repeat) for new, old in pairs)
    return replace(points[0], points=points) if points[1:] else points[0]


def find_parameter(variant: Scenario, path: str) -> Setting:
    """The number, or list of numbers, at a dotted path of a scenario or of its own policies."""
    if (role := role_of(path)) is None:
        return variant.setting(path)
    _require([variant.document], path)
    policy = getattr(variant, role)
    found = find_setting(policy, path, variant.document.source, skip=1)
    # A scenario's numbers are never negative, but a plain `int` or `float` of a policy may be.
    bounds = type(policy).model_fields[path.split(".")[1]].metadata
    bounded = any(hasattr(bound, "ge") or hasattr(bound, "gt") for bound in bounds)
    if bounded or found.unit or (found.least, found.most) != (0, math.inf):
        return found
    return replace(found, least=-math.inf)


def one_variant(scenario: Scenario, command: str) -> Scenario:
    """The only variant, for a command that cannot compare several."""
    first, *others = scenario.variants
    if others:
        raise InputError(f"{command} takes {one_of_each(scenario)}; name just one")
    return first


def one_of_each(scenario: Scenario) -> str:
    """What to name, so that a scenario with several variants has one."""
    roles = [key for key in scenario.variants[0].varied if key in ROLES]
    return f"one {roles[0]}" if roles else "one value of each list"
