"""When flows start: counters, earliest starts, gaps and jitter."""

from collections import Counter, defaultdict

from gpuvec.fabric.model.flows import NONE
from gpuvec.fabric.model.purposes import JITTER
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.agenda import START, Agenda
from gpuvec.runtime.draws import draw


class Starts:
    """A flow goes on the agenda when its counter reaches the threshold, and is idle till then."""

    def __init__(self, scenario: Scenario, seed: int, agenda: Agenda) -> None:
        self._scenario = scenario
        self._seed = seed
        self._agenda = agenda
        self._counts: Counter[int] = Counter()
        self._waiting: dict[tuple[int, int], list[int]] = defaultdict(list)
        gates = zip(scenario.flows.wait.tolist(), scenario.flows.threshold.tolist(), strict=True)
        for flow, (counter, threshold) in enumerate(gates):
            if counter == NONE or threshold <= 0:
                self._release(flow, 0)
            else:
                self._waiting[counter, threshold].append(flow)

    def received(self, flow: int, now_ns: int) -> None:
        # The counter rises at the end of the tick, even if the tick has only just begun.
        self._raise(int(self._scenario.flows.signal_received[flow]), now_ns + 1)

    def finished(self, flow: int, now_ns: int) -> None:
        self._raise(int(self._scenario.flows.signal_finished[flow]), now_ns)

    def _raise(self, counter: int, time_ns: int) -> None:
        if counter != NONE:
            self._counts[counter] += 1
            for flow in self._waiting.pop((counter, self._counts[counter]), ()):
                self._release(flow, time_ns)

    def _release(self, flow: int, time_ns: int) -> None:
        ticks, table = self._scenario.ticks, self._scenario.flows
        after_gap = ticks(time_ns) + ticks(int(table.gap_ns[flow]))
        boundary = max(ticks(int(table.start_ns[flow])), after_gap)
        if jitter := ticks(int(table.jitter_ns[flow])):
            luck = draw(self._seed, JITTER, int(table.jitter_key[flow]), 0)
            boundary += luck * (jitter + 1) >> 32
        self._agenda.at_boundary(boundary * self._scenario.network.tick_ns, START, flow)
