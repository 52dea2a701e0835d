"""Everything that one seed carries from step to step. Times are in ticks."""

from typing import Any, NamedTuple

from jax import Array

from gpuvec.pool.results.outcome import Jobs, Kind

# The bits of a lease's status. With none, its grants are under way or its job has been killed.
RUNNING, ENDED, KILLED, REVOKED = 1, 2, 4, 8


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
    """[host] What the scheduler believes."""

    known: Array
    expiry: Array
    failures: Array  # in its latest beacon
    booked: Array  # GPUs
    owner: Array  # the lease that spans it and other hosts, or -1
    used: Array  # GPUs, by that lease
    gpu_due: Array  # [host, gpu] to look ahead: when each is due, rising, and 0 if it is free


class LeaseTable(NamedTuple):
    """[lease] Those that are granted and not yet released."""

    job: Array  # -1 in a free row
    place: Array  # that job's, in the queue
    host: Array  # its lowest
    status: Array
    closes: Array  # when its job ends, or now if it has been killed or revoked
    due: Array
    grants: Array  # that have yet to arrive
    sender: Array  # the host that sends its JobDone


class QueueState(NamedTuple):
    joined: Array  # jobs that have had a place in it
    length: Array
    job: Array  # [place]
    group: Array  # [place]
    key: Array  # [place] NEVER unless that job is waiting
    tree: tuple[Array, ...]  # [group, node] from the leaves up: the least key below each node


class SchedulerState(NamedTuple):
    changed: Array  # whether a pass could find something
    granting: Array  # the lease whose grants are being sent, or -1
    grantee: Array  # the host to get the next one; `shape.hosts` for the client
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


class State(NamedTuple):
    seed: Array
    tick: Array  # of the latest thing to have happened
    short: Array  # the bits of `Short` and `Mistake`. A seed stops where one is set
    jobs: Jobs[Array]
    clients: ClientState
    hosts: HostState
    view: HostView
    leases: LeaseTable
    queue: QueueState
    scheduler: SchedulerState
    network: NetworkState | None
    in_use: Area  # GPUs
    waiting: Area  # jobs
    events: Array
    digest: tuple[Array, Array]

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


Staged = tuple[State, list[Events]]
