"""The work that the page can start. One thread writes a task's fields, and any may read them."""

import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gpuvec.inputs.errors import InputError
from gpuvec.results.recording import Json, compact, records
from gpuvec.results.remarks import Kind, as_rows
from gpuvec.studies.runs import RunPlan
from gpuvec.studies.trace import record_trace

_REFRESH_SECONDS = 0.1
_REFRESH_SHARE = 0.2  # of a run's time, at most, goes on making frames for those who watch


class _Stopped(Exception):
    pass


class Task(ABC):
    def __init__(self, number: int, plan: RunPlan, request: Json) -> None:
        self.plan, self._about = plan, {"run": number, **request}
        self.status, self.error, self.stopping = "running", "", False
        self._remarks = plan.remarks.before()

    def start(self) -> None:
        threading.Thread(target=self._guarded, daemon=True).start()

    def state(self) -> Json:
        # The status is read first, so that a state that says `done` has all the results.
        status, error = self.status, self.error or None
        return {"status": status, "error": error, **self._about, "remarks": self._remarks}

    @abstractmethod
    def _work(self) -> None: ...

    def _review(self, rows: list[Any]) -> None:
        remarks = self.plan.remarks
        lasting = remarks.before(set(Kind) - {Kind.FORECAST})
        self._remarks = [*lasting, *remarks.at_the_end(rows)]

    def _pause(self) -> None:
        if self.stopping:
            raise _Stopped

    def _guarded(self) -> None:
        try:
            self._work()
        except _Stopped:
            self.status = "stopped"
        except InputError as error:
            self.error, self.status = str(error), "failed"
        except Exception as error:
            traceback.print_exc()
            self.error, self.status = f"{type(error).__name__}: {error}", "failed"
        else:
            self.status = "done"


@dataclass
class Tape:
    """One variant of a run."""

    label: str
    stage: str = "waiting"
    progress: float = 0
    frames: list[Json] = field(default_factory=list)  # replaced, and never changed in place
    metrics: Json | None = None
    trace: bytes | None = None
    refresh_at: float = 0

    def state(self) -> Json:
        progress = round(self.progress, 3)
        return {
            "label": self.label,
            "stage": self.stage,
            "progress": progress,
            "metrics": self.metrics,
        }


class Run(Task):
    """Traces one seed of each variant in turn."""

    def __init__(self, number: int, plan: RunPlan, request: Json) -> None:
        super().__init__(number, plan, request)
        self.tapes = [Tape(variant.label) for variant in plan.variants]

    def state(self) -> Json:
        return super().state() | {"variants": [tape.state() for tape in self.tapes]}

    def _work(self) -> None:
        for variant, tape in zip(self.plan.variants, self.tapes, strict=True):
            self._pause()
            tape.stage = "compiling"
            trace = record_trace(variant, int(self.plan.seeds[0]), partial(self._watch, tape))
            tape.frames, tape.metrics = trace["frames"], trace["metrics"]
            tape.trace, tape.progress, tape.stage = compact(trace).encode(), 1, "done"
        self._review([as_rows(tape.metrics or {}) for tape in self.tapes])

    def _watch(self, tape: Tape, share: float, frames: Callable[[], list[Json]]) -> None:
        self._pause()
        if (began := time.monotonic()) >= tape.refresh_at:
            tape.stage, tape.progress, tape.frames = "running", share, frames()
            took = time.monotonic() - began
            tape.refresh_at = began + max(_REFRESH_SECONDS, took / _REFRESH_SHARE)


class Seeds(Task):
    """The rows of many seeds, for the histogram."""

    def __init__(self, number: int, plan: RunPlan, request: Json) -> None:
        super().__init__(number, plan, request)
        self._progress, self._variants = 0.0, list[Json]()

    def state(self) -> Json:
        return super().state() | {"progress": self._progress, "variants": self._variants}

    def _work(self) -> None:
        rows = [own.rows for own in self.plan.run(self._count)]
        pairs = zip(self.plan.variants, rows, strict=True)
        self._variants = [{"label": v.label, "rows": records(own)} for v, own in pairs]
        self._review(rows)

    def _count(self, done: float, total: int) -> None:
        self._pause()
        self._progress = round(done / total, 3)
