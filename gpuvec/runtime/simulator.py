"""What every simulator takes and gives. `gpuvec.studies.simulators` has the protocol itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TextIO

if TYPE_CHECKING:
    import pandas as pd

    from gpuvec.inputs.document import Document
    from gpuvec.inputs.settings import Setting
    from gpuvec.results.columns import Metric
    from gpuvec.results.recording import Json, Recording, Series, Span, Watch
    from gpuvec.results.remarks import Remark
    from gpuvec.runtime.runner import Driver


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
    def cut_short(self) -> str:
        """What a run did whose status is not `ok`, and the remedy."""
        return "reached the time limit; raise time_limit"


Progress = Callable[[float, int], None]  # how much is done, of how much. A seed can be partly done


class Wanted(NamedTuple):
    """What a run gives besides its rows."""

    detail: bool = False
    tables: bool = False
    links: bool = False  # the table of that name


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


def described(simulator: Simulator, columns: Iterable[str]) -> dict[str, Metric]:
    """Those of them that are metrics."""
    return {name: metric for name in columns if (metric := simulator.describe(name))}


def headline(simulator: Simulator, columns: Iterable[str]) -> dict[str, Metric]:
    """Those of them to show people, the chief one first."""
    metrics = described(simulator, columns)
    named = [name for name in metrics if name not in simulator.METRICS]
    return {name: metrics[name] for name in (*simulator.HEADLINE, *named) if name in metrics}


class Simulator(Protocol):
    """Importing one and parsing with it must not import JAX, so that bad input fails quickly."""

    VERSION: int  # of the model: raised whenever any scenario's rows change
    METRICS: Mapping[str, Metric]  # the numeric columns of its rows, but for those that users name
    TABLES: tuple[str, ...]  # the names of its metrics by module, if it has any
    NO_MEAN: str  # what to show where some seed has no value
    HEADLINE: tuple[str, ...]  # the columns to show people, the chief one first
    ROUTERS: tuple[str, ...]  # the names that `variants` takes, if any

    def parse(self, document: Document) -> Any: ...

    def unchanged_since(self, scenario: Any) -> int:
        """The oldest `VERSION` whose columns have the same values for this scenario."""

    def variants(self, scenario: Any, router: str | None) -> list[Any]: ...

    def label(self, scenario: Any) -> str:
        """What tells a variant from the others."""

    def keys(self, scenario: Any) -> dict[str, Any]:
        """The same, as columns of its rows."""

    def describe(self, column: str) -> Metric | None:
        """None for a column that is not a metric."""

    def metrics(self, scenario: Any) -> Mapping[str, Metric]:
        """Those that its rows have."""

    def setting(self, scenario: Any, path: str) -> Setting:
        """The number, or list of numbers, at a dotted path."""

    def extra_rows(self, scenario: Any, wanted: Wanted) -> int:
        """About how many a seed has."""

    def sameness(self, scenario: Any) -> str | None:
        """What to do, if more seeds would show nothing new."""

    def cut_short(self, scenario: Any) -> str:
        """What a run did whose status is not `ok`, and the remedy."""

    def foresee(self, scenario: Any) -> list[Remark]:
        """Where its numbers will mean less than they seem to, as the scenario alone shows."""

    def review(self, rows: pd.DataFrame, scenario: Any = None) -> list[Remark]:
        """Where else they do, as a variant's rows show."""

    def turned_away(self, rows: pd.DataFrame) -> int:
        """Pieces of work that were refused, and that its `partial` metrics leave out."""

    def smooth(self, scenario: Any, paths: Sequence[str], metric: str) -> Callable[[], Any]:
        """Refuses what its fluid model cannot see. Calling the result imports JAX and builds it."""

    def driver(self, scenario: Any) -> Driver:
        """For a `Runner`."""

    def replay(self, scenario: Any, seed: int, log: TextIO | None) -> Verdict: ...

    def topology(self, scenario: Any) -> Json:
        """Its nodes and directed links, as a trace holds them."""

    def record(self, scenario: Any, seed: int, watch: Watch) -> Recording:
        """Run one seed, and keep what a trace needs."""

    def timeline(self, trace: Json) -> Iterator[Span | Series]:
        """A trace of its kind, in the terms of a profiler."""
