"""Everything that one seed carries from step to step."""

from typing import NamedTuple

from jax import Array

from gpuvec.fabric.flow.engine.support import List, Ranges


class Times(NamedTuple):
    """[task] In ns, or -1. The last two are known ahead, and so may be yet to come."""

    start: Array
    received: Array
    end: Array


class Backlog(NamedTuple):
    """What a GPU has yet to do for the last block of tasks that was due."""

    block: Array
    released: Ranges  # of `Gates.waiters`, which have yet to get their timers
    started: Ranges  # [task of the block] of rows, which have yet to get their places
    claims: Array  # [counter] the signal that speaks for all that have raised it together


class Places(NamedTuple):
    """[place] Each holds a row of the path of a transfer that is sending."""

    task: Array  # NONE in a free place
    row: Array
    lead: Array  # the place of the transfer's first row
    cap: Array


class Sending(NamedTuple):
    """[place] A transfer's progress, in its lead."""

    left: Array  # in 1/BYTE of a byte, at the boundary `since`; 0 once it has drained
    since: Array
    rate: Array

    def left_at(self, tick: Array) -> Array:
        return (self.left - self.rate * (tick - self.since)).clip(0)


class Rings(NamedTuple):
    """See neighbours.py."""

    following: Array  # [node] A place has a node for each link of its row
    preceding: Array  # [node]
    member: Array  # [link] a node of its ring, or NONE
    sibling: Array | None  # [place] the next of its transfer, where that can have several
    found: List  # by the next search, so far
    search: Array  # counted through the run, so that marks need no clearing
    found_by: Array  # [place] the last search that found it


class Sharing(NamedTuple):
    """The rounds that give the transfers their rates."""

    round: Array  # counted through the run, so that marks need no clearing
    unfixed: List
    changed: List  # the leads that this round has fixed at a new rate
    bid: Array  # [place]
    spare: Array  # [link] with the weights
    weight: Array  # [link] of the transfers that are not fixed, so 0 between solutions
    undercut: Array  # [link] the last round in which a transfer on it bid below its offer
    pooled: Array  # whether any transfer of this solution has several rows
    bids: Array | None  # [lead] the least of its rows' bids, where it can have several
    fixed: Array | None  # [lead] likewise, the last round in which one of its rows fixed it


class State(NamedTuple):
    seed: Array
    tick: Array  # the boundary that the seed has reached
    epoch: Array  # of the faults
    finished: Array  # tasks
    times: Times
    timers: Array  # see timers.py
    counts: Array  # [counter] as the numbers of `Gates`
    backlog: Backlog | None  # on a GPU
    leads: Array  # [task] see `Places`
    places: Places
    sending: Sending
    free: List  # the other places, of which the last is taken first
    reach: Array  # the most that were ever in use, beyond which none has been
    stale: Array  # whether any transfer needs a new rate
    rings: Rings | None  # on a CPU
    sharing: Sharing
    effort: Array  # of this step: the places that searches have found, and some for each event
    booked: Array  # [routing, row] bytes that were sent on it, or that its transfers have left
    overflowed: Array  # whether there were too few places
