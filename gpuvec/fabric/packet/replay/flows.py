"""A flow under way: what it may send, and how it recovers from a loss."""

from dataclasses import dataclass
from typing import Any

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.links import Chunk
from gpuvec.fabric.packet.replay.policies import Ack, Flow
from gpuvec.fabric.packet.replay.routes import RouteFinder


class ActiveFlow(Flow):
    """A flow from its start to its finish, which sends again only the chunks that were dropped."""

    def __init__(self, scenario: Scenario, seed: int, number: int, finder: RouteFinder) -> None:
        super().__init__(scenario, seed, number, finder)
        self.unsent = self.size  # bytes: some full chunks, and at most one short one
        self.held = 0  # the chunks that have not wholly crossed to its NIC, times `chunk`
        self.router_state: Any = None
        self.updated_state: Any = None  # the router's, before any `on_ack` of this boundary
        self.control_state: Any = None
        self.window = 0  # chunks
        self.sending = 0  # chunks of this boundary, which policies do not yet see as in flight
        self.enlisted = False  # it is in one of its host's heaps
        self.update_tick = -1  # of its latest UPDATE on the agenda
        self.notice_ns = scenario.transport.retry_delay or 2 * self.path_ns  # from a drop
        self.end_ns: int | None = None  # set as it finishes
        # By the boundary at which it learns of them: acknowledgements, and the payloads of drops.
        self.news: dict[int, tuple[list[Ack], list[int]]] = {}

    def hold(self, crossed: int) -> None:
        """Holds back the chunks that these first bytes do not complete."""
        chunks = -(-self.size // self.chunk) - crossed // self.chunk
        self.held = chunks * self.chunk if crossed < self.size else 0

    def outstanding(self) -> int:
        """The chunks that its window limits."""
        return self.in_flight + self.sending

    def ready(self) -> bool:
        wants = self.unsent > self.held and self.outstanding() < self.window
        return wants and not self.routes.cut_off

    def accepts(self, chunk: Chunk, ack_ns: int) -> bool:
        """Whether its target takes a chunk, of which the sender will hear at that time."""
        return True

    def have_sent(self, payload: int) -> None:
        """Ends a boundary's sending."""
        self.in_flight, self.sending = self.in_flight + self.sending, 0
        self.sent_bytes += payload

    def hear(self, acks: list[Ack], drops: list[int]) -> int:
        """Takes in the news of boundary `tick`. Gives the payload that it must send again."""
        self.in_flight -= len(acks) + len(drops)
        self.unsent += (lost := sum(drops))
        if not self.unsent and not self.in_flight:
            self.end_ns = acks[-1].arrived_ns
        return lost

    def goes_back_at(self) -> int | None:
        """The boundary at which it will go back, unless it hears or sends something first."""
        return None


@dataclass(slots=True)
class _Answers:
    """What a target's answers tell the sender at one boundary."""

    accepted: int = 0
    last_ns: int = 0  # when the last of those acknowledgements arrives
    nak: bool = False


class GoBackFlow(ActiveFlow):
    """Under go-back-N. Its unsent bytes are always its last, so they say which chunk is next.

    A timeout waits until it has heard of one more chunk than were in flight at its last progress,
    or has none in flight. Until then the awaited chunk could still be in a queue.
    """

    def __init__(self, scenario: Scenario, seed: int, number: int, finder: RouteFinder) -> None:
        super().__init__(scenario, seed, number, finder)
        self._timeout, self.notice_ns = self.ticks(self.notice_ns), 2 * self.path_ns
        self._expected, self._target_has_naked = 0, False  # the next byte that the target accepts
        self._answers: dict[int, _Answers] = {}  # by the boundary at which it learns of them
        self._acked = self._timer = self._owed = 0
        self.nak_tick = -1  # the last boundary at which it learnt of a NAK

    def outstanding(self) -> int:
        return -((self.unsent - self.size) // self.chunk) - self._acked

    def accepts(self, chunk: Chunk, ack_ns: int) -> bool:
        answers = self._answers.setdefault(self.ticks(ack_ns), _Answers())
        if chunk.first_byte == self._expected:
            self._expected += chunk.payload
            self._target_has_naked = False
            answers.accepted, answers.last_ns = answers.accepted + 1, ack_ns
            return True
        if chunk.first_byte > self._expected and not self._target_has_naked:
            self._target_has_naked = answers.nak = True
        return False

    def have_sent(self, payload: int) -> None:
        # The timer restarts at every boundary with nothing outstanding. Only the last counts.
        if self.outstanding() == self.sending:
            self._restart_timer()
        super().have_sent(payload)

    def hear(self, acks: list[Ack], drops: list[int]) -> int:
        answers = self._answers.pop(self.tick, _Answers())
        self.in_flight -= len(acks) + len(drops)
        self._owed -= len(acks) + len(drops)
        if answers.accepted:
            self._acked += answers.accepted
            self.unsent = min(self.unsent, self._unacked())
            self._restart_timer()
        if answers.nak:
            self.nak_tick = self.tick
        if not self._unacked() and not self.in_flight:
            self.end_ns = answers.last_ns if answers.accepted else self.tick * self.tick_ns
        return 0

    def goes_back_at(self) -> int | None:
        if not self.outstanding():
            return None
        if self.nak_tick == self.tick:
            return self.tick
        missing = self._owed <= 0 or not self.in_flight
        return max(self._timer + self._timeout, self.tick) if missing else None

    def go_back(self) -> tuple[int, int]:
        """Gives the chunks that were outstanding, and their payload."""
        chunks, before = self.outstanding(), self.unsent
        self.unsent = self._unacked()
        return chunks, self.unsent - before

    def _unacked(self) -> int:
        return max(self.size - self._acked * self.chunk, 0)

    def _restart_timer(self) -> None:
        self._timer, self._owed = self.tick, self.in_flight + 1
