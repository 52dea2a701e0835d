"""Samples of a card, and the power that they come to. Nothing here needs a GPU."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuvec.energy.counts import Floats
from gpuvec.energy.power import checks
from gpuvec.energy.power.checks import STUCK_SECONDS
from gpuvec.inputs.errors import MeasurementError
from gpuvec.inputs.units import counted

FEWEST_READINGS = 3
SHORTEST = 0.5  # seconds: five updates of a card's sensor
_HOLE = 2.0  # seconds with no reading, over which a straight line is only a guess
_STRETCH, _MARGIN = 60.0, 3.0  # seconds that a Tally settles at a time, and looks at on each side


class PowerSample(NamedTuple):
    """One look at a card. What it does not report is None."""

    seconds: float  # time.monotonic
    joules: float | None  # since the driver was loaded
    watts: float | None
    average_watts: float | None  # over 1 s, on Ampere (but not the A100) and later
    sm_mhz: int | None
    memory_mhz: int | None
    celsius: int | None
    reasons: int | None  # NVML's clock-event bits

    @property
    def answered(self) -> bool:
        return not (self.joules is None and self.watts is None and self.average_watts is None)


class Steady(NamedTuple):
    """The power over a window, and the reasons to doubt it."""

    watts: float
    flags: tuple[str, ...]


def steady_power(samples: Sequence[PowerSample], begin: float, end: float) -> Steady:
    """The power of a load that was constant from `begin` to `end`."""
    inside = [sample for sample in samples if begin <= sample.seconds <= end]
    counter = _series(inside, "joules")
    times, joules = _counter_steps(*counter)
    slope = None
    if len(times) >= FEWEST_READINGS:
        # A line through all the steps averages out the error in the time of each.
        slope = float(np.polyfit(times - times[0], joules - joules[0], 1)[0])
    elif end - begin < STUCK_SECONDS and len(counter[0]):
        raise too_short(end - begin, f"{FEWEST_READINGS} steps of the energy counter")
    sums = _Sums()
    sums.unanswered = sum(not sample.answered for sample in inside)
    sums.add(samples, begin, end, counter, slope)
    return sums.power()


class Tally:
    """The mean power of any load, from samples as they come. It holds only the last minute's.

    The window runs from `begin` to `end`, which are set as they become known. It is most exact if
    the samples reach past a step of the counter at each end.
    """

    def __init__(self, limit: float | None = None) -> None:
        self.begin = self.end = math.inf
        self.samples: list[PowerSample] = []  # those with an answer
        self.sums = _Sums(limit)
        self._settled = -math.inf

    def add(self, sample: PowerSample) -> None:
        if not sample.answered:
            self.sums.unanswered += self.begin <= sample.seconds <= self.end
            return
        self.samples.append(sample)
        if max(self.begin, self._settled) + _STRETCH < sample.seconds < self.end:
            self._settle_stretch(sample.seconds - _MARGIN)

    def finish(self) -> tuple[float, Steady]:
        """The seconds that were measured, which end with the card's last answer, and the power."""
        self._settle(min(self.end, self.samples[-1].seconds))
        return self.sums.seconds, self.sums.power()

    def _settle_stretch(self, latest: float) -> None:
        times = np.array([sample.seconds for sample in self.samples])
        start = max(self.begin, self._settled)
        if np.sum(times > latest) < FEWEST_READINGS:
            return
        if len(stretch := times[(start < times) & (times <= latest)]) >= FEWEST_READINGS:
            self._settle(float(stretch[-1]))
            self.samples = self.samples[max(int(np.sum(times < stretch[-1] - _MARGIN)) - 1, 0) :]

    def _settle(self, end: float) -> None:
        begin, self._settled = max(self.begin, self._settled), end
        if begin < end:
            counter = _series(self.samples, "joules")
            self.sums.add(self.samples, begin, end, counter, _counted_mean(*counter, begin, end))


class _Sums:
    """The energy of stretches of time, each from the counter if that was sound, and the doubts."""

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit
        self.seconds = self._watts = self._asked = self._holes = 0.0
        self.unanswered = self._impossible = 0
        self._compared = np.zeros(3)  # seconds, and their joules by the counter and by the readings
        self._faults = defaultdict[str, float](float)  # seconds
        self._reasons = Counter[int]()
        self._averaged = False

    def add(
        self,
        samples: Sequence[PowerSample],
        begin: float,
        end: float,
        counter: tuple[Floats, Floats],
        watts: float | None,
    ) -> None:
        """`watts` are what the `counter`'s times and joules come to, if anything."""
        seconds, limit = end - begin, self.limit or math.nan
        most = checks.ceiling(limit)
        inside = [sample for sample in samples if begin <= sample.seconds <= end]
        self._asked += seconds
        self._reasons.update(int(each.reasons) for each in inside if each.reasons is not None)
        self._impossible += sum(max(s.watts or 0, s.average_watts or 0) > most for s in inside)
        for field in ("watts", "average_watts"):
            times, readings = _series(samples, field)
            times, readings = times[readings <= most], readings[readings <= most]
            grid = np.concatenate([[begin], times[(begin <= times) & (times <= end)], [end]])
            read = None
            if len(grid) - 2 >= FEWEST_READINGS and seconds > 0:
                read = float(np.trapezoid(np.interp(grid, times, readings), grid)) / seconds
                break
        fault = checks.STOPPED if len(counter[0]) else None
        if watts is not None:
            # An average lags, so it may well disagree with a sound counter.
            doubted = field == "watts" and read is not None and checks.disagreement(watts, read)
            fault = checks.counter_fault(*counter, readings, limit, bool(doubted))
        if fault:
            self._faults[fault] += seconds
        if watts is None or fault:
            if read is None:
                return
            watts, apart = read, np.diff(grid)
            self._averaged |= field != "watts"
            self._holes += float(apart[apart > _HOLE].sum())
        elif read is not None:
            self._compared += seconds * np.array([1, watts, read])
        self.seconds += seconds
        self._watts += (watts - self._watts) * (seconds / self.seconds)

    def power(self) -> Steady:
        if not self.seconds and self._faults and self._asked >= SHORTEST:
            raise MeasurementError(
                f"the energy counter {next(iter(self._faults))}, and there are no readings of "
                "power to use instead; measure again"
            )
        if not self.seconds:
            raise too_short(self._asked, f"{FEWEST_READINGS} readings of power")
        flags = checks.throttling(self._reasons)
        if self._compared[0]:
            flags += checks.disagreement(*(self._compared[1:] / self._compared[0]).tolist())
        for fault, seconds in self._faults.items():
            part = "this" if seconds == self._asked else f"{seconds:,.0f} s of this"
            flags.append(f"the energy counter {fault}, so {part} is integrated power")
        if self._averaged:
            flags.append("the only reading of power may be a 1 s average, which lags the work")
        if self._impossible:
            flags.append(f"left out {counted(self._impossible, 'impossible reading')} of power")
        if self.unanswered:
            flags.append(f"the driver gave no reading in {counted(self.unanswered, 'sample')}")
        if self._holes:
            flags.append(f"the power is interpolated over {self._holes:,.1f} s with no reading")
        if missing := self._asked - self.seconds:
            flags.append(f"left out {missing:,.1f} s with neither a sound counter nor power")
        return Steady(self._watts, tuple(flags))


def _counter_steps(times: Floats, joules: Floats) -> tuple[Floats, Floats]:
    """When the energy counter moved, and to what. One that went backwards has no steps."""
    rises = np.diff(joules)
    moved = np.flatnonzero(rises > 0) + 1
    if len(moved) < 2 or (rises < 0).any():
        return np.empty(0), np.empty(0)
    # A step fell after the look before, and at most a period ago: take the middle of that.
    usual = np.quantile(np.diff(times[moved]), 0.5, method="lower")
    period = usual if len(moved) < len(rises) else 0.0  # else it steps faster than it is read
    return times[moved] - np.minimum(times[moved] - times[moved - 1], period) / 2, joules[moved]


def _counted_mean(looks: Floats, values: Floats, begin: float, end: float) -> float | None:
    """The counter's watts, if its steps cover the window or all but its very ends."""
    times, joules = _counter_steps(looks, values)
    if len(times) and times[0] - looks[0] > SHORTEST:  # nobody looked for the first steps
        times, joules = np.append(looks[0], times), np.append(values[0], joules)
    if len(times) < FEWEST_READINGS:
        return None
    first, last = max(begin, times[0]), min(end, times[-1])
    if last <= first or max(first - begin, end - last) > STUCK_SECONDS:
        return None
    return float(np.diff(np.interp([first, last], times, joules))[0] / (last - first))


def too_short(seconds: float, need: str) -> MeasurementError:
    return MeasurementError(
        f"{seconds:.3g} s is too short to measure, which takes at least {need}; "
        "repeat the work for a few seconds, and divide"
    )


def _series(samples: Sequence[PowerSample], field: str) -> tuple[Floats, Floats]:
    pairs = [(s.seconds, value) for s in samples if (value := getattr(s, field)) is not None]
    times, values = np.array(pairs, np.float64).reshape(-1, 2).T
    return times, values
