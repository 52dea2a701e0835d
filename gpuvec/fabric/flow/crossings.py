"""The links that each transfer loaded, from the times at which it sent and the routes of then."""

from collections.abc import Iterator

import numpy as np

from gpuvec.fabric.flow.engine.params import Params
from gpuvec.fabric.flow.engine.paths import link_count
from gpuvec.fabric.model.columns import runs
from gpuvec.fabric.model.network import Graph, Ints
from gpuvec.fabric.results.link_flows import Crossed, grouped
from gpuvec.fabric.results.outcome import Outcome


def crossed(
    graph: Graph, params: Params, outcome: Outcome, end: int, listed: Ints
) -> Iterator[Crossed]:
    """For a run that ended at the boundary `end`.

    A job sends on the same paths over and over, so transfers that have one path through the same
    epochs are a batch, whose links are found once.
    """
    tasks = np.flatnonzero((outcome.start_ns >= 0) & (params.tasks.size[: len(listed)] > 0))
    received, tick_ns = outcome.received_ns[tasks], params.tick_ns
    drained = np.where(received < 0, end * tick_ns, received - params.tasks.arrive_ns[tasks])
    ticks = outcome.start_ns[tasks] // tick_ns, (drained - 1) // tick_ns
    epochs = np.searchsorted(params.epochs.start, ticks, "right") - 1
    sizes = len(params.paths.first_row), *[len(params.epochs.start)] * 2
    keys = np.ravel_multi_index((params.tasks.path[tasks], *epochs), sizes)
    keys, batch, counts = np.unique(keys, return_inverse=True, return_counts=True)
    kept = listed[tasks] > 0
    members = dict(grouped(batch[kept], tasks[kept]))

    stood_for = dict(
        grouped(params.links.stand_in[: graph.link_count], np.arange(graph.link_count))
    )
    for stand_in, batches in grouped(*_loads(graph, params, *np.unravel_index(keys, sizes))):
        own = [members[each] for each in batches.tolist() if each in members]
        flows, count = np.concatenate([tasks[:0], *own]), int(counts[batches].sum())
        yield from ((link, count, flows) for link in stood_for[stand_in].tolist())


def _loads(graph: Graph, params: Params, path: Ints, first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Each pair of a link and a batch that loaded it, from the batch's first epoch to its last."""
    paths, pairs = params.paths, np.zeros(0, np.int64)
    for routing in np.unique(params.epochs.routing):
        so_far = np.append(0, np.cumsum(params.epochs.routing == routing))
        batches = np.flatnonzero(so_far[last + 1] > so_far[first])
        begins = paths.first_row[path[batches]]
        place, within = runs(paths.first_row[path[batches] + 1] - begins)
        rows = begins[place] + within
        links, loaded = (
            paths.links[routing, rows].astype(np.int64),
            paths.weights[routing, rows] > 0,
        )
        cut_off = place[((links == link_count(graph) - 1) & loaded).any(axis=1)]
        loaded &= (links < graph.link_count) & ~np.isin(place, cut_off)[:, None]
        pairs = np.union1d(pairs, (links * len(path) + batches[place, None])[loaded])
    return np.divmod(pairs, max(len(path), 1))
