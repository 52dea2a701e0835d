"""What every simulator offers, so that the code above the simulators serves them all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from gpuvec.fabric import simulator as fabric
from gpuvec.inputs.document import Document, make_document, read_document
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.pool import simulator as pool
from gpuvec.pool.parse import load_ini
from gpuvec.results.columns import Columns
from gpuvec.results.recording import Json, Recording, Series, Span, Watch
from gpuvec.results.remarks import Reviewer
from gpuvec.runtime.simulator import Scenario

if TYPE_CHECKING:
    from gpuvec.results.comparison import EventDriven
    from gpuvec.runtime.runner import Driver


class Simulator(Reviewer, Protocol):
    """Importing one and parsing with it must not import JAX, so that bad input fails quickly.

    As a `Reviewer`, it also says where its numbers mean less than they seem to.
    """

    VERSION: int  # of the model: raised whenever any scenario's rows change
    COLUMNS: Columns

    def parse(self, document: Document) -> Scenario:
        """Check a document, and give the scenario that it describes."""

    def driver(self, scenario: Any) -> Driver:
        """The scenario as a `Runner` runs it."""

    def Replay(self, scenario: Any, seed: int, /) -> EventDriven:
        """One seed, to be run event by event."""

    def topology(self, scenario: Any) -> Json:
        """The nodes and directed links, as a trace holds them."""

    def record(self, scenario: Any, seed: int, watch: Watch) -> Recording:
        """Run one seed, and keep what a trace needs."""

    def timeline(self, trace: Json) -> Iterator[Span | Series]:
        """A trace of its kind, in the terms of a profiler."""


SIMULATORS: dict[str, Simulator] = {"fabric": fabric, "pool": pool}


def read_scenario(
    source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any], config: str | None
) -> Scenario:
    """Read and check a scenario file, a bundled scenario, a dict, or a config of an omnetpp.ini."""
    if isinstance(source, Mapping):
        document = make_document(source, overrides)
    elif Path(source).suffix.lower() == ".ini":
        return load_ini(Path(source), config, overrides)
    else:
        document = read_document(source, overrides)
    if config is not None:
        raise InputError(f"{document.source}: only an .ini file has configs; leave the config out")
    likely = "pool" if "hosts" in document.content else "fabric"
    kind = str(document.content.get("kind", likely)).strip().lower()
    if kind not in SIMULATORS:
        raise InputError(
            f"{document.source}: kind: {quote(kind)} is not supported; {suggest(kind, SIMULATORS)}"
        )
    return SIMULATORS[kind].parse(document)
