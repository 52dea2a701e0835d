"""The pool as a `gpuvec.studies.simulators.Simulator`. JAX is imported only to run."""

from typing import TYPE_CHECKING

from gpuvec.pool.parse import parse as parse
from gpuvec.pool.results.metrics import COLUMNS as COLUMNS
from gpuvec.pool.results.remarks import foresee as foresee
from gpuvec.pool.results.remarks import review as review
from gpuvec.pool.results.trace import timeline as timeline
from gpuvec.pool.results.trace import topology as topology
from gpuvec.runtime.deferred import on_first_use

if TYPE_CHECKING:
    from gpuvec.pool.engine.driver import driver as driver
    from gpuvec.pool.engine.driver import record as record
    from gpuvec.pool.replay.kernel import Replay as Replay

__getattr__ = on_first_use(__name__)
VERSION = 3
