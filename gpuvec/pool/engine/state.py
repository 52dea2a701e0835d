"""Everything that one seed carries from step to step. Times are in ticks."""

from typing import Any, NamedTuple

from jax import Array

from gpuvec.pool.results.outcome import Jobs, Kind

# The bits of a lease's status. With none, its grants are under way or its job has been killed.
RUNNING, ENDED, KILLED, REVOKED, PREEMPTED = 1, 2, 4, 8, 16


class ClientState(NamedTuple):
    due: Array  # [client] its next submission
    sent: Array  # [client] jobs
    submitted: Array  # jobs, by all of them
    total: Array  # jobs that the log has for this seed
    settled: Array  # jobs completed or rejected
    last_settled: Array
    last_progress: Array  # the latest submission or end of a job


class HostState(NamedTuple):
    """[host] The machines themselves."""

    beacon_due: Array
    beacon_gap: Array  # from that beacon to the next
    failures: Array
    scheduled: Array  # changes so far; it is in a scheduled fault when this is odd
    scheduled_due: Array
    random: Array  # likewise
    random_due: Array


class HostView(NamedTuple):
    """[host] What the scheduler believes. A table that the shape does not need is None."""

    known: Array
    expiry: Array
    failures: Array  # in its latest beacon
    unbooked: Array  # GPUs, as int32, since a pass goes through them all
    owner: Array  # the lease that has it whole, with other hosts, or -1
    used: Array  # GPUs, by that lease
    drained_until: Any = None  # or 0
    gpu_due: Any = None  # [host, gpu] to look ahead: when each is due, rising, and 0 if it is free
    holder: Any = None  # [host, gpu] its lease, or FREE, SHARED or ABSENT
    parts: Any = None  # [host, slot] that are left on each shared GPU, or -1 if the slot is unused
    shared_due: Any = None  # [host, slot]
    roomiest: Any = None  # the most of its `parts`, or 0

    @property
    def is_open(self) -> Array:
        return self.known if self.drained_until is None else self.known & (self.drained_until == 0)


FREE, SHARED, ABSENT = -1, -2, -3


class LeaseTable(NamedTuple):
    """[lease] Those that are granted and not yet released. Likewise with None."""

    job: Array  # -1 in a free row
    host: Array  # its lowest
    status: Array
    closes: Array  # when its job ends or is demoted, or now if it has been marked
    spare: Array  # the free rows, from entry `SchedulerState.leased` on
    place: Any = None  # its job's, in the queue
    width: Any = None  # hosts
    due: Any = None
    grants: Any = None  # that have yet to arrive
    sender: Any = None  # the host that sends its JobDone
    speed: Any = None
    ends: Any = None  # where `closes` can come sooner
    slot: Any = None  # of its shared GPU
    # Its run, so that a job's own columns need not be read and written in one step.
    started: Any = None
    delay: Any = None
    computing: Any = None
    length: Any = None  # if nothing stops it
    left: Any = None  # what `Job.left_us` was at its start
    service: Any = None  # likewise


class Progress(NamedTuple):
    """[job] What its finished runs have left."""

    kept: Array  # work
    service: Array
    delay: Array  # at the beginning of its next run


class Tree(NamedTuple):
    """Waiting jobs by place, to be searched in logarithmic time."""

    group: Array  # [place]
    key: Array  # [place] NEVER unless that job is waiting
    levels: tuple[Array, ...]  # [group, node] from the leaves up: the least key below each node


class Waiting(NamedTuple):
    """[row] Waiting jobs in no order, with what a search most often reads of them."""

    place: Array
    key: Array
    group: Array
    number: Array
    gpus: Array
    amount: Array
    submit: Array
    user: Array
    priority: Array


class Table(NamedTuple):
    rows: Waiting  # the first `QueueState.length` are in use
    row: Array  # [place] or -1 unless that job is waiting
    counts: Array  # [group]


class QueueState(NamedTuple):
    joined: Array  # jobs that have had a place in it
    length: Array
    job: Array  # [place]
    rank: Any  # [place] for preemption, or None
    waiting: Any  # a `Tree`, a `Table`, or None if jobs leave in the order in which they joined


class Usage(NamedTuple):
    """By the members of `Users`."""

    leases: Array  # [user]
    held: Array  # [member] GPUs, as in `Scenario.amounts`
    decayed: Array  # [member] its usage
    at: Array  # when that was worked out


class SchedulerState(NamedTuple):
    changed: Array  # whether a pass could find something
    leased: Array  # rows of the table of leases
    granting: Array  # the lease whose grants are being sent, or -1
    grantee: Array  # the host to get the next one; `shape.hosts` for the client
    claimant: Any = None  # the place of the job that is preempting, or -1
    drains: Any = None  # edges of maintenance that have passed
    queue_state: Any = None  # the queue order's own
    placement_state: Any = None


class Frame(NamedTuple):
    kind: Array  # 0 for no frame
    target: Array  # segment; for a JobDone, its client's
    subject: Array  # the host of a beacon, or else the job
    lease: Array
    node: Array  # the host that a grant is for, or the client of a JobDone
    stamp: Array  # a host's failures or a job's restarts, so far
    heeded: Array  # 1, or 0 if nothing acts on it


class Lines(NamedTuple):
    """[segment] Frames that will leave each bus, in order."""

    due: Array  # of the first
    head: Array  # frames taken
    tail: Array  # frames added
    cells: Array  # [segment, frame, word] a ring


class NetworkState(NamedTuple):
    outbox: Frame  # to be put on a bus before anything else happens
    source: Array  # that bus's segment
    lead_ns: Array  # [segment] when it will be free, less the background's `work` so far
    arriving: Lines
    routing: Lines
    flooded: Array  # copies of the broadcast that the router is forwarding, so far
    bytes: Array  # [segment] of control frames
    routed: Array


class Area(NamedTuple):
    """A level, and the sum of its changes x their times in two limbs: enough for its integral."""

    level: Array
    high: Array
    low: Array


class Racks(NamedTuple):
    """What a sprint keeps so that it need not go through the leases and the hosts."""

    closes: Array  # [rack] of some consecutive leases
    close: Array  # of any lease
    change: Array  # of any host
    levels: Any  # [rack] of hosts: a bit for each number of free GPUs that one has. Or None


class State(NamedTuple):
    seed: Array
    tick: Array  # of the latest thing to have happened
    short: Array  # the bits of `Short` and `Mistake`. A seed stops where one is set
    jobs: Jobs[Any]  # with None for a column that can only be 0, or follows from the others
    progress: Progress | None
    clients: ClientState
    hosts: HostState
    view: HostView
    leases: LeaseTable
    queue: QueueState
    scheduler: SchedulerState
    network: NetworkState | None
    usage: Usage | None
    in_use: Area  # [draw] GPUs, as in `Scenario.amounts`
    waiting: Area  # jobs
    events: Array
    digest: tuple[Array, Array]
    log: tuple["Events", ...] = ()  # within a step
    racks: Racks | None = None  # only within a sprint, so the rules tell one by it

    @property
    def lan(self) -> NetworkState:
        """For the stages that run only with a network."""
        assert self.network is not None
        return self.network


class Events(NamedTuple):
    """Things that may have happened in a step. The arrays broadcast together."""

    happened: Array
    time: Array
    kind: Array | Kind
    subject: Array
    place: Array | int = 0
    value: Array | int = 0
