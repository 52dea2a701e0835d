"""What every simulator takes and gives. `gpuvec.studies.simulators` has the protocol itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.document import Document
from gpuvec.inputs.settings import Setting, find_setting
from gpuvec.runtime.deferred import pd

Seeds = NDArray[np.uint32]
Floats = NDArray[np.float64]


class AsLogged(NamedTuple):
    """How a scenario whose seeds resample a log would run that log as it was."""

    settings: Mapping[str, Any]  # by dotted path
    unlike: str  # a sentence on how the log differs from what the seeds are meant to be, or ""
    advice: str  # one for when the seeds are kinder than the log, or ""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scenario:
    """A checked scenario, from `gpuvec.load`. Only its first four attributes are public.

    Each simulator adds its own fields in a subclass.
    """

    kind: ClassVar[str]
    name: str
    description: str
    seed: int
    document: Document
    spec: Any  # its keys, as they were checked
    repeat: int = 1  # how many seeds to run, unless told
    # It stands for several variants where an omnetpp.ini iterates, or where policies are compared.
    points: tuple[Self, ...] = ()
    varied: Mapping[str, Any] = field(default_factory=dict)  # what tells it from those beside it

    @property
    def variants(self) -> list[Self]:
        return list(self.points or [self])

    @property
    def keys(self) -> dict[str, Any]:
        """The columns of its rows that say which variant it is."""
        own = {role: policy.cls.name for role, policy in self.document.policies.items()}
        return own | dict(self.varied)

    @property
    def label(self) -> str:
        """Which variant it is, for people."""
        return ", ".join(f"{key}={value}" for key, value in self.keys.items())

    @property
    def unchanged_since(self) -> int:
        """The oldest version of its simulator's model that gives the same rows for it."""
        return 1

    @property
    def sameness(self) -> str | None:
        """What to do, if more seeds would show nothing new."""
        return None

    @property
    def as_logged(self) -> AsLogged | None:
        """None unless its seeds resample a log."""
        return None

    @property
    def cut_short(self) -> str:
        """What a run did whose status is not `ok`, and the remedy."""
        return "reached the time limit; raise time_limit"

    def for_seed(self, seed: int) -> Scenario:
        """With all that the host draws for that seed."""
        return self

    def setting(self, path: str) -> Setting:
        """The number, or list of numbers, at a dotted path."""
        return find_setting(self.spec, path, self.document.source)


Progress = Callable[[float, int], None]  # how much is done, of how much. A seed can be partly done


class Wanted(NamedTuple):
    """What a run gives besides its rows."""

    detail: bool = False
    tables: bool = False


class Results(NamedTuple):
    """Some seeds, in any order."""

    rows: pd.DataFrame
    detail: pd.DataFrame | None
    tables: Mapping[str, pd.DataFrame]
    unfinished: str | None = None  # what one of the seeds left undone, by name


@dataclass(frozen=True)
class Verdict:
    """One seed, run by both the engine and the replay."""

    row: dict[str, Any]  # the engine's, as in `gpuvec.run`
    difference: str | None  # the first one, in words

    @property
    def equal(self) -> bool:
        return self.difference is None
