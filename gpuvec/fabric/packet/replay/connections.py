"""What the flows with one hash key share: a clock for pacing, and perhaps their control's state."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from gpuvec.fabric.model.network import LEAST_RATE, PS_PER_NS, byte_cost, transfer_ps
from gpuvec.fabric.packet.replay.agenda import CONNECTION, PACE, Agenda
from gpuvec.fabric.packet.replay.flows import ActiveFlow
from gpuvec.fabric.packet.replay.policies import PlainControl


@dataclass(slots=True)
class _Turn:
    """One flow's sending at a boundary."""

    key: int
    allowed: int = 0  # chunks
    cost: int = 0  # of a byte, at its rate
    spent_ps: int = 0
    stopped: bool = False  # by its allowance


class Pacer:
    """A flow that the clock stops leaves its host's round, and has a PACE on the agenda."""

    def __init__(self, control: PlainControl, tick_ns: int, agenda: Agenda) -> None:
        self._control, self._agenda = control, agenda
        self._tick_ps = tick_ns * PS_PER_NS
        self._clocks: dict[int, int] = defaultdict(int)
        self._turns: dict[int, _Turn] = {}  # by flow, of the host that is sending
        self._due: dict[int, int] = {}  # by flow: the boundary of its latest PACE

    def allows(self, flow: ActiveFlow, tick: int) -> bool:
        if (turn := self._turns.get(flow.number)) is None:
            self._turns[flow.number] = turn = _Turn(flow.key)
            left_ps = min((tick + 1) * self._tick_ps - self._clocks[flow.key], self._tick_ps)
            if left_ps > 0:
                flow.tick = tick
                rate = self._control.pace(flow, flow.control_state)
                turn.cost = byte_cost(min(max(rate, LEAST_RATE), flow.line_rate))
                turn.allowed = -(-left_ps // _time_ps(flow.chunk + flow.header, turn.cost))
        turn.stopped = flow.sending >= turn.allowed
        return not turn.stopped

    def spend(self, flow: ActiveFlow, payload: int) -> None:
        turn = self._turns[flow.number]
        turn.spent_ps += _time_ps(payload + flow.header, turn.cost)

    def settle(self, tick: int) -> None:
        """Moves the clocks, once a host has sent all its chunks of a boundary."""
        clocks = self._clocks
        for turn in self._turns.values():
            if turn.spent_ps:
                clocks[turn.key] = max(clocks[turn.key], tick * self._tick_ps) + turn.spent_ps
        for number, turn in self._turns.items():
            due = max(clocks[turn.key] // self._tick_ps, tick + 1)
            if turn.stopped and self._due.get(number) != due:
                self._due[number] = due
                self._agenda.at_boundary(due, PACE, number)
        self._turns.clear()


def _time_ps(size: int, cost: int) -> int:
    return max(int(transfer_ps(size, cost)), 1)


@dataclass(slots=True)
class _Connection:
    flows: dict[int, ActiveFlow] = field(default_factory=dict)  # those under way, by number
    updated: bool = False
    state: Any = None
    heard: list[tuple[ActiveFlow, tuple[int, int, int]]] = field(default_factory=list)


class SharedControl:
    """Gathers a boundary's feedback for a control with `per_connection`."""

    def __init__(self, control: PlainControl, agenda: Agenda) -> None:
        self._control, self._agenda = control, agenda
        self._connections: dict[int, _Connection] = defaultdict(_Connection)

    def join(self, flow: ActiveFlow) -> None:
        connection = self._connections[flow.key]
        connection.flows[flow.number] = flow
        if connection.updated:
            flow.control_state = connection.state

    def hear(self, flow: ActiveFlow, feedback: tuple[int, int, int]) -> None:
        connection = self._connections[flow.key]
        if not connection.heard:
            self._agenda.at_boundary(flow.tick, CONNECTION, flow.key)
        connection.heard.append((flow, feedback))
        if flow.end_ns is not None:
            del connection.flows[flow.number]

    def update(self, key: int) -> list[ActiveFlow]:
        """Gives the flows that have the new state."""
        connection = self._connections[key]
        heard, connection.heard = connection.heard, []
        first = min((flow for flow, _ in heard), key=lambda flow: flow.number)
        sums = map(sum, zip(*(feedback for _, feedback in heard), strict=True))
        connection.state = self._control.update(first, first.control_state, *sums)
        connection.updated = True
        for flow in connection.flows.values():
            flow.control_state = connection.state
        return list(connection.flows.values())
