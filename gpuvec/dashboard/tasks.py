"""The work that a dashboard does in threads: the traces of one seed, or the rows of many.

One thread writes a task's results, and any may read them.
"""

import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar

from gpuvec.inputs.errors import InputError
from gpuvec.results.recording import Json, compact, records
from gpuvec.results.remarks import Concern, as_rows
from gpuvec.runtime.deferred import pd
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.runs import Batches, RunPlan
from gpuvec.studies.trace import record_trace

AT_ONCE = 2  # tasks of a kind, so that one tab's long run does not hold up another's
MOST_GOING, MOST_KEPT, MOST_KEPT_BYTES = 8, 32, 500_000_000
_ROW_BYTES, _NUMBER_BYTES = 4000, 32
_NO_PAGE = -1  # the viewer of a task that a program started, which never moves on
_REFRESH_SECONDS = 0.1
_REFRESH_SHARE = 0.2  # of a run's time, at most, goes on making frames for those who watch


class _Stopped(Exception):
    pass


@dataclass
class Part:
    """One variant's share of a task, as far as it has come."""

    label: str
    stage: str = "waiting"
    progress: float = 0
    frames: list[Json] = field(default_factory=list)  # replaced, and never changed in place
    refresh_at: float = 0
    trace: bytes | None = None
    rows: list[Json] = field(default_factory=list)
    table: Any = None  # the same rows, as a DataFrame

    @property
    def done(self) -> bool:
        return self.stage == "done"

    @property
    def metrics(self) -> Json | None:
        return self.rows[0] if self.rows else None

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        lists = (own for frame in self.frames for own in frame.values() if isinstance(own, list))
        numbers = sum(map(len, lists))
        return len(self.trace or b"") + _ROW_BYTES * len(self.rows) + _NUMBER_BYTES * numbers


class Task(ABC):
    """Runs the variants of a plan in turn."""

    noun: ClassVar[str]

    def __init__(self, plan: RunPlan, number: int, point: int) -> None:
        self.plan, self.number, self.point = plan, number, point
        self.parts = [Part(variant.label) for variant in plan.variants]
        self.status, self.error, self.queued, self.working = "running", "", False, False
        self.viewers: set[int] = set()
        self._lock = threading.Lock()  # so that nothing finishes after a stop has been answered
        self._remarks = plan.remarks.before()

    @property
    def going(self) -> bool:
        return self.status == "running"

    @property
    def subject(self) -> tuple[int, int, int]:
        """Tasks that have the same give the same results for a variant."""
        return self.point, int(self.plan.seeds[0]), len(self.plan.seeds)

    @property
    def labels(self) -> list[str]:
        return [part.label for part in self.parts]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def state(self) -> Json:
        # The status is read first, so that a state that says `done` has all the results.
        return {
            "status": self.status,
            "error": self.error or None,
            "run": self.number,
            "point": self.point,
            "seed": int(self.plan.seeds[0]),
            "queued": self.queued,
            "remarks": self._remarks,
        }

    def inherit(self, others: Sequence[Self]) -> None:
        """Take the parts that other tasks have finished."""
        done = {
            part.label: part
            for other in others
            for part in other.parts
            if other.subject == self.subject and part.done
        }
        self.parts = [done.get(part.label, part) for part in self.parts]
        self._review()

    def work(self) -> None:
        for variant, part in zip(self.plan.variants, self.parts, strict=True):
            if not part.done:
                self._pause()
                part.stage = "compiling"
                results = self._compute(variant, part)
                with self._lock:
                    self._pause()
                    vars(part).update(results, progress=1, stage="done")
                self._review()
        self.end("done")

    def end(self, status: str, error: str = "") -> None:
        """Only the first ending counts. After a stop, the thread leaves at its next pause."""
        with self._lock:
            if self.going:
                self.error, self.queued, self.status = error, False, status

    def leave(self, viewer: int) -> None:
        """It stops when its last viewer has turned to something else."""
        if self.viewers == {viewer}:
            self.end("stopped")
        self.viewers.discard(viewer)

    @abstractmethod
    def _compute(self, variant: Scenario, part: Part) -> Json:
        """Give the fields of the finished part."""

    def _review(self) -> None:
        remarks, nothing = self.plan.remarks, pd.DataFrame({"status": []})
        ended = all(part.done for part in self.parts)
        lasting = remarks.before(set(Concern) - ({Concern.FORECAST} if ended else set()))
        tables = [part.table if part.done else nothing for part in self.parts]
        self._remarks = [*lasting, *remarks.at_the_end(tables)]

    def _pause(self) -> None:
        if not self.going:
            raise _Stopped


class TraceTask(Task):
    """Traces one seed."""

    noun = "run"

    def state(self) -> Json:
        state, shown = super().state(), ("label", "stage", "progress", "metrics")
        variants = [{name: getattr(part, name) for name in shown} for part in self.parts]
        return state | {"variants": variants}

    def _compute(self, variant: Scenario, part: Part) -> Json:
        trace = record_trace(variant, int(self.plan.seeds[0]), partial(self._watch, part))
        row = trace["metrics"]
        text = compact(trace).encode()
        return {"frames": trace["frames"], "trace": text, "rows": [row], "table": as_rows(row)}

    def _watch(self, part: Part, share: float, frames: Callable[[], list[Json]]) -> None:
        self._pause()
        if (began := time.monotonic()) >= part.refresh_at:
            part.stage, part.progress, part.frames = "running", round(share, 3), frames()
            took = time.monotonic() - began
            part.refresh_at = began + max(_REFRESH_SECONDS, took / _REFRESH_SHARE)


class RowsTask(Task):
    """The rows of many seeds, for the histogram."""

    noun = "histogram"

    def __init__(self, plan: RunPlan, number: int, point: int) -> None:
        super().__init__(plan, number, point)
        self._earlier: dict[str, list[Json]] = {}

    def state(self) -> Json:
        state, parts = super().state(), self.parts
        ended = [] if state["status"] == "running" else parts
        return state | {
            "seeds": len(self.plan.seeds),
            "progress": round(sum(part.progress for part in parts) / len(parts), 3),
            "variants": [{"label": part.label, "rows": part.rows} for part in ended if part.done],
            "cut_short": [
                {"label": part.label, "earlier_rows": self._earlier.get(part.label, [])}
                for part in ended
                if not part.done
            ],
        }

    def inherit(self, others: Sequence[Self]) -> None:
        """The seeds that end first are no fair sample, so earlier rows stand in after a stop."""
        super().inherit(others)
        parts = (part for other in others if other.point == self.point for part in other.parts)
        self._earlier = {p.label: p.rows for p in parts if p.done and p.label in self.labels}

    def _compute(self, variant: Scenario, part: Part) -> Json:
        def report(done: float, total: int) -> None:
            self._pause()
            part.progress = round(done / total, 3)

        [results] = Batches(progress=report).run([variant], [self.plan.seeds])
        return {"rows": records(results.rows), "table": results.rows}


Kind = TypeVar("Kind", bound=Task)


class Tasks(Generic[Kind]):
    """The recent tasks of one kind. Only the server's own thread may start or stop them."""

    def __init__(self, kind: type[Kind], numbers: Iterator[int]) -> None:
        self.kind, self._numbers = kind, numbers
        self.kept: list[Kind] = []  # the last was asked for last; replaced, and never changed
        self._turns = threading.Semaphore(AT_ONCE)

    @property
    def latest(self) -> Kind | None:
        return next(reversed(self.kept), None)

    def start(self, plan: RunPlan, point: int) -> Kind:
        task = self.kind(plan, next(self._numbers), point)
        task.viewers.add(_NO_PAGE)
        return self._start(task)

    def share(self, plan: RunPlan, point: int, viewer: int, resume: bool) -> Kind:
        """Give a viewer the task for this plan, in place of its last, and repeat no work.

        What was stopped, or is not kept, is only run if it is to `resume`.
        """
        task = self.kind(plan, next(self._numbers), point)
        same = (t for t in self.kept if (t.subject, t.labels) == (task.subject, task.labels))
        usable = ("running", "done") if resume else ("running", "done", "stopped")
        found = next((t for t in reversed(list(same)) if t.status in usable), None)
        for other in self.kept:
            if other is not found:
                other.leave(viewer)
        if found is None:
            task.inherit(self.kept)
            if all(part.done for part in task.parts):
                task.end("done")
            elif not resume:
                task.end("stopped")
            found = self._start(task)
        else:
            self._keep(found)
        if found.going:
            found.viewers.add(viewer)
        return found

    def stop(self, viewer: int | None, others: bool) -> None:
        for task in self.kept:
            if viewer is None or (viewer in task.viewers) != others:
                task.end("stopped")

    def _start(self, task: Kind) -> Kind:
        if task.going:
            if sum(other.going for other in self.kept) >= MOST_GOING:
                raise InputError(f"{MOST_GOING} {task.noun}s are going already; stop one")
            task.queued, task.working = not self._turns.acquire(blocking=False), True
            threading.Thread(target=self._work, args=(task, task.queued), daemon=True).start()
        self._keep(task)
        return task

    def _keep(self, task: Kind) -> None:
        kept = [*(other for other in self.kept if other is not task), task]
        size = sum(other.size for other in kept)
        for old in [other for other in kept[:-1] if not other.working]:
            if len(kept) > MOST_KEPT or size > MOST_KEPT_BYTES:
                kept.remove(old)
                size -= old.size
        self.kept = kept

    def _work(self, task: Kind, queued: bool) -> None:
        while queued and task.going:
            queued = not self._turns.acquire(timeout=_REFRESH_SECONDS)
        try:
            task.queued = False
            with suppress(_Stopped):
                task.work()
        except InputError as error:
            task.end("failed", str(error))
        except Exception as error:
            traceback.print_exc()
            task.end("failed", f"{type(error).__name__}: {error}")
        finally:
            task.working = False
            if not queued:
                self._turns.release()
