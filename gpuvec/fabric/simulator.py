"""The fabric as a `gpuvec.studies.simulators.Simulator`. JAX is imported only to run."""

from typing import TYPE_CHECKING

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.parse import parse as parse
from gpuvec.fabric.results import energy, remarks
from gpuvec.fabric.results.metrics import COLUMNS as COLUMNS
from gpuvec.fabric.results.remarks import review as review
from gpuvec.fabric.results.trace_layout import timeline as timeline
from gpuvec.fabric.results.trace_layout import topology as topology
from gpuvec.results.remarks import Remark
from gpuvec.runtime.deferred import on_first_use

if TYPE_CHECKING:
    from gpuvec.fabric.levels import Replay as Replay
    from gpuvec.fabric.levels import driver as driver
    from gpuvec.fabric.levels import record as record

__getattr__ = on_first_use(__name__)
VERSION = 3


def foresee(scenario: Scenario) -> list[Remark]:
    return [*remarks.foresee(scenario), *energy.foresee(scenario)]
