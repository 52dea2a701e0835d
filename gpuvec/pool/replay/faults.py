"""When a host is down."""

from collections.abc import Iterator
from heapq import merge
from itertools import count, groupby

from gpuvec.pool.model.scenario import FAILURE, REPAIR, Host
from gpuvec.runtime.draws import draw, exponential


def states(number: int, host: Host, seed: int) -> Iterator[tuple[int, bool]]:
    """Each tick in which a fault begins or ends, and whether any covers the host from then."""
    begin = [(at, 1) for at, _ in host.faults]
    end = [(until, -1) for _, until in host.faults if until is not None]
    edges = merge(sorted(begin + end), _random_edges(number, host, seed) if host.mtbf else ())
    covering = 0
    for tick, group in groupby(edges, lambda edge: edge[0]):
        covering += sum(change for _, change in group)
        yield tick, covering > 0


def _random_edges(number: int, host: Host, seed: int) -> Iterator[tuple[int, int]]:
    tick = 0
    for index in count():
        for purpose, mean, change in (FAILURE, host.mtbf, 1), (REPAIR, host.mttr, -1):
            tick += max(exponential(draw(seed, purpose, number, index), mean), 1)
            yield tick, change
