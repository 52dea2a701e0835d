"""Settles what a trace leaves open: whose turn it is on a GPU, and which send a receive gets.

Counters cannot choose, so the trace is rehearsed once, with a guess at each transfer's time. That
also finds whatever could never run.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from gpuvec.fabric.formats.operations import ANY, Kind, Operation, Trace
from gpuvec.fabric.model.columns import NONE
from gpuvec.inputs.errors import InputError

_NAMED = 4  # places in a cycle
Envelope = tuple[int, int, int]  # source, target and tag


class Adjacent:
    """For each operation, those at the other ends of its dependencies."""

    def __init__(self, own: Sequence[int], other: Sequence[int], count: int) -> None:
        self.counts: list[int] = np.bincount(own, minlength=count).tolist()
        self._first = np.cumsum([0, *self.counts]).data
        self._others = np.asarray(other, np.int64)[np.argsort(own, kind="stable")].data

    def __getitem__(self, operation: int) -> Sequence[int]:
        return self._others[self._first[operation] : self._first[operation + 1]]


class Order(NamedTuple):
    sequence: list[int]  # the operations, each after all that it waits for
    earlier: Adjacent  # by the trace's dependencies
    previous: list[int]  # [operation] the one before it on its resource, or NONE
    partner: list[int]  # [operation] of a receive its send, and the reverse; or NONE
    ends_ns: list[int]  # [operation] in the rehearsal


def rehearse(trace: Trace, took_ns: list[int]) -> Order:
    """Of the operations that are ready for a resource, the first in its file takes it."""
    operations, count = trace.operations, len(took_ns)
    earlier, later = (
        Adjacent(*ends, count)
        for ends in [(trace.after, trace.before), (trace.before, trace.after)]
    )
    waiting, post = list(earlier.counts), _Post(trace)
    order, ended = Order([], earlier, [NONE] * count, post.partner, [0] * count), [False] * count
    ready = [number for number in range(count) if not waiting[number]]
    running: list[tuple[int, int]] = []
    queues: dict[int, list[int]] = defaultdict(list)
    latest: dict[int, int] = {}  # by resource
    changed: set[int] = set()

    def end(number: int) -> None:
        ended[number], order.ends_ns[number] = True, now
        order.sequence.append(number)
        for follower in later[number]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heappush(ready, follower)
        if (resource := operations[number].resource) != NONE:
            changed.add(resource)
        elif (receive := post.partner[number]) != NONE and not ended[receive]:
            end(receive)

    now = 0
    while ready or running or changed:
        while ready:
            own = operations[number := heappop(ready)]
            if own.resource != NONE:
                heappush(queues[own.resource], number)
                changed.add(own.resource)
            elif own.kind is Kind.RECEIVE:
                if (send := post.receive(number)) != NONE and ended[send]:
                    end(number)
            else:
                if own.kind is Kind.SEND:
                    post.send(number)
                if took_ns[number]:
                    heappush(running, (now + took_ns[number], number))
                else:
                    end(number)
        for resource in changed:
            last = latest.get(resource, NONE)
            if queues[resource] and (last == NONE or ended[last]):
                latest[resource] = number = heappop(queues[resource])
                order.previous[number] = last
                heappush(running, (now + took_ns[number], number))
        changed.clear()
        now = running[0][0] if running else now
        while running and running[0][0] == now:
            end(heappop(running)[1])
    post.check_counts()
    if len(order.sequence) < count:
        raise _deadlock(trace, order, ended)
    post.check_sizes()
    return order


class _Post:
    """Matches sends and receives as MPI does: the oldest that fits."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._operations = trace, trace.operations
        self.partner = [NONE] * len(trace.operations)
        receives = [own for own in trace.operations if own.kind is Kind.RECEIVE]
        self._wildcards = {(own.src == ANY, own.tag == ANY) for own in receives}
        for own in receives:
            if own.src == ANY:
                trace.note(
                    own,
                    "a receive from any rank is matched before the run, by the times on an empty "
                    "network; name its source to be sure",
                )
        self._sent: dict[Envelope, deque[int]] = defaultdict(deque)
        self._posted: dict[Envelope, deque[tuple[int, int]]] = defaultdict(deque)
        self._posts = 0

    def _fitting(self, send: Operation) -> set[Envelope]:
        return {
            (ANY if any_src else send.src, send.dst, ANY if any_tag else send.tag)
            for any_src, any_tag in self._wildcards
        }

    def send(self, number: int) -> None:
        fitting = self._fitting(self._operations[number])
        if posted := [(self._posted[key][0], key) for key in fitting if key in self._posted]:
            (_, receive), key = min(posted)
            self.partner[number], self.partner[receive] = receive, number
            self._posted[key].popleft()
            if not self._posted[key]:
                del self._posted[key]
            return
        for key in fitting:
            self._sent[key].append(number)

    def receive(self, number: int) -> int:
        """Returns its send, if that has begun."""
        own = self._operations[number]
        sent, send = self._sent.get(key := (own.src, own.dst, own.tag)), NONE
        while sent and send == NONE:
            send = oldest if self.partner[oldest := sent.popleft()] == NONE else NONE
        if not sent:
            self._sent.pop(key, None)
        if send == NONE:
            self._posted[key].append((self._posts, number))
            self._posts += 1
        else:
            self.partner[number], self.partner[send] = send, number
        return send

    def check_counts(self) -> None:
        """Pairs off those that never began, and names the first that is still left over."""
        left = [
            (number, own.kind is Kind.SEND)
            for number, own in enumerate(self._operations)
            if self.partner[number] == NONE and own.kind in (Kind.SEND, Kind.RECEIVE)
        ]
        self._sent.clear()
        self._posted.clear()
        for number, sends in left:
            (self.send if sends else self.receive)(number)
        for number, sends in sorted(left, key=lambda own: not own[1]):
            if self.partner[number] == NONE:
                raise self._trace.error(
                    own := self._operations[number], self._unmatched(own, sends)
                )

    def _unmatched(self, own: Operation, sends: bool) -> str:
        src, tag = ("any" if x == ANY else x for x in (own.src, own.tag))
        ends = f"from rank {src} to rank {own.dst}, with tag {tag},"
        problem = f"send {ends} has no receive" if sends else f"receive {ends} has no send"
        remedy = "check the peers and tags, and that no file is cut off"
        if self._trace.alike:
            remedy = "a rank that is replicated must receive from as far back as it sends ahead"
        return f"this {problem}; {remedy}"

    def check_sizes(self) -> None:
        for own, partner in zip(self._operations, self.partner, strict=True):
            if own.kind is Kind.RECEIVE and 0 < own.amount < self._operations[partner].amount:
                text = "a receive is smaller than its send, whose size counts; check the tags"
                self._trace.note(own, text)


def _deadlock(trace: Trace, order: Order, ended: list[bool]) -> InputError:
    """Each that is left waits for another that is left, so going back comes to a cycle."""
    number, visited = ended.index(False), dict[int, int]()
    while number not in visited:
        visited[number] = len(visited)
        number = next((x for x in order.earlier[number] if not ended[x]), order.partner[number])
    first, *others = (trace.operations[x] for x in list(visited)[visited[number] :])
    chain = "".join(f"({trace.describe(own)}), which waits for " for own in others[:_NAMED])
    if len(others) > _NAMED:
        chain += f"{len(others) - _NAMED:,} more, and they for "
    return trace.error(
        first, f"a cycle, as this waits for {chain}this again; remove one of those dependencies"
    )
