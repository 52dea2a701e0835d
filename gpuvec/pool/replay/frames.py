"""What the nodes tell each other."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuvec.pool.results.outcome import Kind


class Job(NamedTuple):
    number: int
    client: int
    segment: int  # its client's
    gpus: int
    limit: int
    duration: int  # for its hosts: the scheduler goes by the limit


class Beacon(NamedTuple):
    host: int
    segment: int
    gpus: int
    timeout: int
    failures: int


class Share(NamedTuple):
    """One host's part of a lease."""

    booked: int
    used: int


@dataclass(frozen=True, eq=False)
class Lease:
    job: Job
    shares: dict[int, Share]  # by host, in rising order
    failures: dict[int, int]  # by host, as its latest beacon showed them at the grant
    due: int


class Grant(NamedTuple):
    lease: Lease
    host: int | None  # None in the client's copy


class Frame(NamedTuple):
    kind: Kind
    subject: int
    source: int  # a segment
    target: int | None  # a segment, or None for a broadcast
    body: Beacon | Job | Grant | Lease
