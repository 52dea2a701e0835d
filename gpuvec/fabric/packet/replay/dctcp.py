"""A flow's congestion window under DCTCP."""

from collections import deque
from dataclasses import dataclass, field

_ONE = 65536  # of `cwnd`, `alpha` and the gain


@dataclass(slots=True)
class Feedback:
    """What a sender learns of one flow at one boundary, in chunks."""

    acks: int = 0
    marks: int = 0
    drops: int = 0


@dataclass(slots=True)
class Dctcp:
    most: int  # in chunks
    gain: float
    # Whether each acknowledgement under way is marked. They take equally long, so it is a FIFO.
    echoes: deque[bool] = field(default_factory=deque)
    cwnd: int = field(init=False)
    alpha: int = _ONE
    acked: int = 0
    marked: int = 0
    observing: int = 0
    waiting: int = 0

    def __post_init__(self) -> None:
        self.cwnd = self.most * _ONE

    def resize(self, feedback: Feedback, in_flight: int) -> int:
        """The new window, in chunks."""
        self.acked += feedback.acks
        self.marked += feedback.marks
        self.observing -= feedback.acks + feedback.drops
        self.waiting -= feedback.acks + feedback.drops
        if self.observing < 0:
            if self.acked:
                gain, share = round(self.gain * _ONE), _ONE * self.marked // self.acked
                self.alpha = ((_ONE - gain) * self.alpha + gain * share) // _ONE
            self.acked = self.marked = 0
            self.observing = in_flight
        if self.waiting < 0 and (feedback.marks or feedback.drops):
            self.waiting = in_flight
            cut = self.cwnd // 2 if feedback.drops else self.cwnd * self.alpha // (2 * _ONE)
            self.cwnd = max(self.cwnd - cut, _ONE)
        else:
            rise = (feedback.acks - feedback.marks) * _ONE**2 // self.cwnd
            self.cwnd = min(self.cwnd + rise, self.most * _ONE)
        return self.cwnd // _ONE
