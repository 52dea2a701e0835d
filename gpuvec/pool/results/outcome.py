"""What a run of one seed leaves behind, in the same form from the engine and from the replay."""

from enum import IntEnum
from typing import Any, Generic, NamedTuple

import numpy as np

from gpuvec.pool.model.scenario import N, Scenario
from gpuvec.pool.model.units import Ints

LIMB = 20  # a sum of ticks can pass 2**63, so it is kept as divmod(sum, 2**LIMB)
WIDE_LIMB = 52  # likewise for a sum over jobs, which can pass 2**100
PERCENTILE = 95


class Kind(IntEnum):
    END = 0
    DOWN = 1
    UP = 2
    SUBMIT = 3
    FORWARD = 4
    BEACON = 5
    JOB_REQUEST = 6
    LEASE_GRANT = 7
    JOB_START = 8
    JOB_DONE = 9
    COMPLETE = 10
    KNOWN = 11
    LOST = 12
    KILL = 13
    REJECT = 14
    QUEUE = 15
    LEASE = 16
    START = 17
    PREEMPT = 18
    DRAIN = 19
    UNDRAIN = 20
    SHARE = 21


FRAME_BYTES = {
    Kind.BEACON: 64,
    Kind.JOB_REQUEST: 96,
    Kind.LEASE_GRANT: 80,
    Kind.JOB_START: 72,
    Kind.JOB_DONE: 72,
}
# What each kind of event does to a level. An event's `value` says how many GPUs, times the
# scenario's `unit`.
QUEUE_STEPS = {Kind.QUEUE: 1, Kind.LEASE: -1}
GPU_STEPS = {Kind.START: 1, Kind.END: -1, Kind.KILL: -1, Kind.PREEMPT: -1}


def wire_times(scenario: Scenario) -> Ints:
    """[segment, kind] The nanoseconds that a frame takes on a bus. Other events take none."""
    sizes = [FRAME_BYTES.get(kind) for kind in Kind]
    times = [bus.wire_ns(size) if size else 0 for bus in scenario.buses for size in sizes]
    return np.array(times, np.int64).reshape(-1, len(Kind))


class Event(NamedTuple):
    """Events sort in this order of fields. See docs/pool-model.md for what each kind holds.

    Its hash is `event_hash` of the low 32 bits of each field.
    """

    time_us: int
    kind: int
    subject: int
    place: int
    value: int


class Jobs(NamedTuple, Generic[N]):
    """[job] Those that were submitted. Times are ticks, and -1 where the run ended first."""

    origin: N  # its client or, from a log, its index in the log's input order
    gpus: N  # whole ones, as in `Requests`
    submit: N
    start: N  # of its latest run
    host: N  # the lowest of that run, or -1
    end: N
    settled: N  # when it was completed or, if it has no end, rejected
    restarts: N  # how many of its leases were revoked
    duration: N  # its work
    preemptions: N
    lost: N  # the ticks that its finished runs lost
    wait: N  # or -1 if it never started
    timed_out: N  # 1 if it ended at its limit, else 0


class Times(NamedTuple):
    """One span of time for each of some jobs, in ticks."""

    count: Any  # []
    total: Any  # [2] as wide limbs
    around: Any  # [2] the spans between which `PERCENTILE` interpolates, or zeros if there are none


class Tally(NamedTuple):
    """All that a row needs of the jobs, which are those submitted from `warmup` on and not carried.

    GPUs are counted as in `Scenario.amounts`.
    """

    jct: Times  # of those that were completed
    wait: Times  # of those that started
    rejected: Any  # [] jobs
    unfinished: Any  # []
    waiting: Any  # [] the unfinished ones that never started
    waited: Any  # [2] their ticks up to the end, as wide limbs
    accepted_work: Any  # [2] GPUs x duration of all but the rejected, likewise
    rejected_work: Any  # [2]
    unfinished_work: Any  # [2]
    restarts: Any  # []
    submit_span: Any  # [] from the first submission to the last
    preemptions: Any  # []
    timed_out: Any  # [] jobs
    lost_work: Any  # [2] GPUs x lost ticks, as wide limbs


class Outcome(NamedTuple):
    """A batch of outcomes has a leading axis of seeds, and pads its jobs with -1."""

    jobs: Jobs[Ints]  # with no entries, where only rows are wanted
    tally: Tally
    end: Ints  # [] the last tick
    jobs_left: Ints  # [] 1 if a job was then unfinished or still to be submitted, else 0
    # [draw, 2] GPUs in use x `unit` x ticks, from `warmup` to `end`, as two limbs: on the hosts of
    # each of `Scenario.draws`, or on all hosts if there are none.
    gpu_time: Ints
    queue_time: Ints  # [2] jobs in the queue x ticks, likewise
    routed_frames: Ints  # [] `forward` events
    bus_bytes: Ints  # [segment] put on the bus, background too. With no network, no segments
    backlog_ns: Ints  # [segment] wire time still owed at the start of tick `end`, for all of them
    events: Ints  # []
    digest: Ints  # [2] its high and low halves, each below 2**32
