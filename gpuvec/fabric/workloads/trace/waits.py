"""The fewest signals that each of a trace's tasks must wait for.

An operation that takes no tick has no task, and hands on what it waits for. A task can raise only
a counter or two at no cost, so signals that others imply are left out.
"""

from typing import NamedTuple

import numpy as np

from gpuvec.fabric.formats.operations import Kind, Trace
from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.workloads.trace.order import Order

# Operation n gives the signal 2n when it has finished, and a send 2n + 1 when it is received.
Signals = frozenset[int]
_WITNESSES = 3  # the latest of a task's signals, which are asked whether they imply the others
_HANDED_ON = 64  # signals, beyond a share for each dependency; more get a task that joins them


class Waits(NamedTuple):
    gates: dict[int, Signals]  # by operation that has tasks
    ticks: dict[int, int]  # by operation whose task is a computation
    alone_ticks: int  # how long it all would take if transfers took no time


def find_waits(trace: Trace, order: Order, sends: list[bool], tick_ns: int) -> Waits:
    """`sends` says which operations move bytes.

    Times are rounded as running sums on each resource, so that many short ones still add up.
    """
    operations, count = trace.operations, len(sends)
    followers, nothing = (1 + np.bincount(trace.before, minlength=count)).tolist(), Signals()
    thinner, ticks = _Thinner(trace, order), dict[int, int]()
    gives, alone, spent_ns = [nothing] * count, [0] * count, dict[int, int]()
    for number in order.sequence:
        own, earlier = operations[number], list(order.earlier[number])
        if (previous := order.previous[number]) != NONE:
            earlier.append(previous)
        parts = list(map(gives.__getitem__, earlier))
        if own.kind is Kind.RECEIVE:
            earlier.append(send := order.partner[number])
            parts.append(Signals([2 * send + 1]) if sends[send] else gives[send])
        signals, work = parts[0] if len(parts) == 1 else nothing.union(*parts), 0
        if own.kind <= Kind.DELAY and own.amount:
            before = spent_ns.get(own.resource, tick_ns // 2)
            work, spent_ns[own.resource] = divmod(before + own.amount, tick_ns)
        alone[number] = work + (max(map(alone.__getitem__, earlier)) if earlier else 0)
        hands_on = not (work or sends[number])
        most = (_HANDED_ON + 4 * len(earlier)) // followers[number] + 4 if hands_on else 1
        if len(signals) > most:
            signals = thinner.thinned(signals)
        if hands_on and len(signals) <= most:
            gives[number] = signals
            continue
        if not sends[number]:
            ticks[number] = max(work, 1)
        thinner.record(number, signals)
        gives[number] = Signals([2 * number])
    return Waits(thinner.gates, ticks, max(alone, default=0))


class _Thinner:
    """Remembers just enough of what came before what to answer in constant time."""

    def __init__(self, trace: Trace, order: Order) -> None:
        self._resource = [own.resource for own in trace.operations]
        self._turn = [0] * len(self._resource)  # [operation] its place in the order
        for turn, number in enumerate(order.sequence):
            self._turn[number] = turn
        self.gates: dict[int, Signals] = {}
        # By two resources: the turns of a task on the first, and of one that it waited for.
        self._waited: dict[tuple[int, int], tuple[int, int]] = {}

    def record(self, number: int, signals: Signals) -> None:
        self.gates[number] = signals
        if (own := self._resource[number]) != NONE:
            for signal in signals:
                other, turn = self._resource[signal >> 1], self._turn[signal >> 1]
                if other not in (own, NONE) and self._waited.get((own, other), (0, -1))[1] < turn:
                    self._waited[own, other] = self._turn[number], turn

    def thinned(self, signals: Signals) -> Signals:
        turns, resources = self._turn, self._resource
        kept: list[int] = []
        seen = set[int]()  # resources, whose latest task implies the others
        for _, signal in sorted((-turns[x >> 1], x) for x in signals):
            if (resource := resources[signal >> 1]) in seen or (
                signal & 1 and signal - 1 in signals
            ):
                continue
            if resource != NONE:
                seen.add(resource)
            if not any(self._implies(later >> 1, signal) for later in kept[:_WITNESSES]):
                kept.append(signal)
        return Signals(kept)

    def _implies(self, later: int, signal: int) -> bool:
        if signal in self.gates[later]:
            return True
        known = self._waited.get((self._resource[later], self._resource[signal >> 1]))
        return bool(known and known[0] <= self._turn[later] and known[1] >= self._turn[signal >> 1])
