"""Where a training step's time goes. docs/training.md defines each part."""

from itertools import pairwise

import numpy as np

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.tasks import Tasks
from gpuvec.fabric.model.training import KINDS, Operations

# The job's length is worked out again and again, each time with one more of these at its real time.
ADDED = ("computation", "stragglers", *KINDS)


def lengths_ns(graph: Operations, tasks: Tasks, end_ns: Ints, start_ns: int) -> Ints:
    """[len(ADDED)] From a finished job's tasks and their ends. The last is its real length."""
    return np.asarray(times_ns(graph, tasks, end_ns, start_ns)[0].max(axis=0))


def times_ns(graph: Operations, tasks: Tasks, end_ns: Ints, start_ns: int) -> tuple[Ints, Ints]:
    """[operation, ADDED] When each would end, from the job's start, and how long it would work."""
    own = np.flatnonzero(tasks.operation != NONE)
    firsts = own[np.flatnonzero(np.diff(tasks.operation[own], prepend=NONE))]
    ends = np.maximum.reduceat(end_ns[: own[-1] + 1], firsts)
    ready = np.full(len(ends), start_ns)
    np.maximum.at(ready, graph.after, ends[graph.before])

    # What an operation waited for relays and boundaries goes to the last kind that the job has.
    computes, parts = graph.kind == NONE, np.zeros((len(ends), len(ADDED)), np.int64)
    parts[:, [0, 2, 3, 4]] = graph.parts_ns
    parts[:, 1] = tasks.work_ns[firsts] - graph.parts_ns.sum(axis=1)
    busy = parts.cumsum(axis=1)
    rest = ends - ready - busy[:, -1]
    last = 2 + graph.kind.max() if not computes.all() else 0
    parts[np.arange(len(ends)), np.where(computes, last, 2 + graph.kind)] += rest
    return _longest_paths(graph, parts.cumsum(axis=1)), busy


def _longest_paths(graph: Operations, took: Ints) -> Ints:
    """To each operation's end, for each column of took[operation, column]."""
    ends = took.copy()
    begins = np.flatnonzero(np.diff(graph.after, prepend=NONE))  # [operation with any] its edges
    targets, begins = graph.after[begins], np.append(begins, len(graph.after))
    levels = np.flatnonzero(np.diff(graph.level[targets], prepend=NONE, append=NONE))
    first, last = graph.before[begins[:-1]], graph.before[begins[1:] - 1]
    most_edges = np.maximum.reduceat(np.diff(begins), levels[:-1]).tolist()
    for (low, high), most in zip(pairwise(levels.tolist()), most_edges, strict=True):
        own = targets[low:high]
        if most > 2:
            earlier = ends[graph.before[begins[low] : begins[high]]]
            ready = np.maximum.reduceat(earlier, begins[low:high] - begins[low])
        else:  # as in nearly all levels, and far quicker
            ready = np.maximum(ends.take(first[low:high], 0), ends.take(last[low:high], 0))
        ends[own] = ready + took.take(own, 0)
    return ends
