"""The heap of timed events, and the rules by which a flow's start goes on it."""

from collections import Counter, defaultdict
from heapq import heappush

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.purposes import JITTER
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.runtime.draws import draw

# The phases of one nanosecond, in the order in which they happen. Those before ARRIVE fall on tick
# boundaries. They are not an enum because the kernel compares them several times per event.
FAULT, FRAME, DETECT, FINISH, FEEDBACK, CONNECTION, HEADERS, TIME_LIMIT = range(8)
GO_BACK, START, UPDATE, ENTER, CROSS, PACE, SEND, ARRIVE, BEGIN, MEMORY = range(8, 18)


class Agenda:
    """Entries are (time_ns, phase, tie, subject), and come off the heap in that order.

    phase                    subject
    FAULT                    the boundary at which faults begin or end
    DETECT                   the same, which is now a detection delay ago
    FRAME                    the link that a pause or a resume reaches
    FINISH                   a computation, or a flow within a server
    FEEDBACK, START, UPDATE  flow
    CONNECTION               the hash key of flows that have had feedback
    HEADERS                  the link to a host, for trims that senders learn of
    GO_BACK, PACE            a flow that may have to go back, or may send again
    ENTER                    a flow that has its turn, or begins to cross a scale-up switch
    CROSS                    none: all that cross move together
    SEND                     host
    ARRIVE                   link; only here is there a tie, which is the port's TIE draw
    BEGIN                    a link whose first waiting chunk may leave
    MEMORY                   a switch, in a tick's last nanosecond
    """

    def __init__(self, tick_ns: int) -> None:
        self._tick_ns = tick_ns
        self.heap: list[tuple[int, int, int, int]] = []

    def at_boundary(self, tick: int, phase: int, subject: int = 0) -> None:
        heappush(self.heap, (tick * self._tick_ns, phase, 0, subject))

    def after_tick(self, tick: int, phase: int, subject: int) -> None:
        self.at((tick + 1) * self._tick_ns - 1, phase, subject)

    def at(self, time_ns: int, phase: int, subject: int) -> None:
        heappush(self.heap, (time_ns, phase, 0, subject))

    def arrival(self, time_ns: int, tie: int, link: int) -> None:
        heappush(self.heap, (time_ns, ARRIVE, tie, link))


class Starts:
    """A flow goes on the agenda when its counter reaches the threshold, and is idle till then."""

    def __init__(self, scenario: Scenario, seed: int, agenda: Agenda) -> None:
        self._scenario = scenario
        self._seed = seed
        self._agenda = agenda
        self._counts: Counter[int] = Counter()
        self._waiting: dict[tuple[int, int], list[int]] = defaultdict(list)
        gates = zip(scenario.tasks.wait.tolist(), scenario.tasks.threshold.tolist(), strict=True)
        for flow, (counter, threshold) in enumerate(gates):
            if counter == NONE or threshold <= 0:
                self._release(flow, 0)
            else:
                self._waiting[counter, threshold].append(flow)

    def signal(self, counter: int, time_ns: int) -> None:
        if counter != NONE:
            self._counts[counter] += 1
            for flow in self._waiting.pop((counter, self._counts[counter]), ()):
                self._release(flow, time_ns)

    def _release(self, flow: int, time_ns: int) -> None:
        ticks, table = self._scenario.ticks, self._scenario.tasks
        after_gap = ticks(time_ns) + ticks(int(table.gap_ns[flow]))
        boundary = max(ticks(int(table.start_ns[flow])), after_gap)
        if jitter := ticks(int(table.jitter_ns[flow])):
            boundary += draw(self._seed, JITTER, int(table.jitter_key[flow])) * (jitter + 1) >> 32
        self._agenda.at_boundary(boundary, START, flow)
