"""The heap of timed events."""

from heapq import heappush

# The phases of one nanosecond, in the order in which they happen. All but ARRIVE fall on tick
# boundaries. They are not an enum because the kernel compares them several times per event.
FAULT, DETECT, ACK, DROP_NOTICE, RESIZE, TIME_LIMIT, START, REROUTE, SEND, ARRIVE = range(10)


class Agenda:
    """Entries are (time_ns, phase, detail, subject), and come off the heap in that order.

    phase        detail                 subject
    FAULT        0                      the boundary at which faults begin or end
    DETECT       0                      the same, which is now a detection delay ago
    ACK          its exact arrival      flow
    DROP_NOTICE  payload bytes          flow
    RESIZE       0                      the flow whose window is to change
    TIME_LIMIT   0                      0
    START        0                      flow
    REROUTE      0                      connection
    SEND         0                      host
    ARRIVE       the port's TIE draw    link
    """

    def __init__(self, tick_ns: int) -> None:
        self._tick_ns = tick_ns
        self.heap: list[tuple[int, int, int, int]] = []

    def at_boundary(self, time_ns: int, phase: int, subject: int = 0, detail: int = 0) -> None:
        """Schedule for the first boundary at or after `time_ns`."""
        heappush(self.heap, (time_ns + -time_ns % self._tick_ns, phase, detail, subject))

    def arrival(self, time_ns: int, tie: int, link: int) -> None:
        heappush(self.heap, (time_ns, ARRIVE, tie, link))
