"""What a run of one seed leaves behind, in the same form from the engine and from the replay."""

from enum import IntEnum
from typing import NamedTuple

from gpuvec.fabric.model.graph import Ints


class Kind(IntEnum):
    FINISH = 0
    START = 1
    ROUTE = 2
    SEND = 3
    FORWARD = 4
    DROP = 5
    DELIVER = 6
    MARK = 7


class Event(NamedTuple):
    """Events sort in this order of fields. See docs/fabric-model.md for what each kind holds."""

    time_ns: int
    kind: int
    flow: int
    link: int  # -1 where no link is involved
    value: int


class Outcome(NamedTuple):
    """A time is -1 where the run ended first. A batch of outcomes has a leading axis of seeds."""

    start_ns: Ints  # [flow]
    received_ns: Ints  # [flow] when the receiver had the last byte
    end_ns: Ints  # [flow] when the sender had the last acknowledgement
    delivered_bytes: Ints  # [flow] payload that reached the receiver
    retried_bytes: Ints  # [flow] payload of the drops that the sender has learnt of
    route_changes: Ints  # [flow]
    accepted: Ints  # [link] chunks
    dropped: Ints  # [link] chunks
    busy_ps: Ints  # [link] time spent transmitting, up to the end of the run
    backlog_sum_ns: Ints  # [link] whole ns of backlog, summed over boundaries; 0 for a host's link
    backlog_peak_ps: Ints  # [link] the largest, just after accepting a chunk; 0 for a host's link
    marks: Ints  # [] acknowledgements with a mark that senders have learnt of
    events: Ints  # []
    digest: Ints  # [2] its high and low halves, each below 2**32


BY_FLOW = Outcome._fields[: Outcome._fields.index("accepted")]
