"""What a run leaves behind: its log, its digest and its totals. No node reads them."""

from dataclasses import dataclass

from gpuvec.core.digest import event_hash
from gpuvec.core.draws import wrap
from gpuvec.pool.outcome import Event, Kind
from gpuvec.pool.replay.agenda import Agenda

_NEVER = -1


@dataclass(slots=True)
class Row:
    """One job's entries in `outcome.Jobs`."""

    origin: int
    gpus: int
    submit: int
    duration: int
    start: int = _NEVER
    host: int = _NEVER
    end: int = _NEVER
    settled: int = _NEVER
    restarts: int = 0


class Meter:
    """A level, summed over the ticks since the warm-up."""

    def __init__(self, agenda: Agenda, warmup: int) -> None:
        self._agenda, self._since = agenda, warmup
        self._level = self._sum = 0

    def total(self) -> int:
        return self._sum + self._level * max(self._agenda.now - self._since, 0)

    def add(self, change: int) -> None:
        self._sum, self._since = self.total(), max(self._agenda.now, self._since)
        self._level += change


class Records:
    def __init__(self, agenda: Agenda, warmup: int) -> None:
        self.jobs: list[Row] = []
        self.in_use, self.queued = Meter(agenda, warmup), Meter(agenda, warmup)
        self.settled = self.events = 0
        self.progress = 0  # the tick of the latest submission or job end
        self.digest = 0, 0
        self._agenda = agenda
        self._pending: list[Event] = []

    def log(self, kind: Kind, subject: int, place: int = 0, value: int = 0) -> None:
        now = self._agenda.now
        self._pending.append(Event(now, int(kind), subject, place, value))
        if kind in (Kind.SUBMIT, Kind.END):
            self.progress = now
        elif kind in (Kind.COMPLETE, Kind.REJECT):
            self.jobs[subject].settled = now
            self.settled += 1

    def flush(self) -> list[Event]:
        """The events logged since the last flush, sorted."""
        events, self._pending = sorted(self._pending), []
        for event in events:
            high, low = event_hash(*event)
            self.digest = wrap(self.digest[0] + high), wrap(self.digest[1] + low)
        self.events += len(events)
        return events
