"""Workloads one after another, with computation between them."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gpuvec.fabric.clos import Ints
from gpuvec.fabric.flows import Flows
from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.luck import Luck
from gpuvec.fabric.workloads.pattern import Pattern, Phases
from gpuvec.fabric.workloads.site import Site


class Compute(Pattern):
    flows = length = 0

    def __init__(self, spec: keys.Compute, site: Site) -> None:
        self._pause = spec.time, spec.jitter

    def phases(self, luck: Luck, turns: int) -> Phases:
        return Phases(*np.zeros((len(Phases._fields), 0), np.int64))

    def pauses(self) -> Ints:
        return np.array([self._pause])


class Sequence(Pattern):
    remedy = "lower 'repeat', or use fewer hosts, rounds or steps"

    def __init__(self, steps: list[Pattern], repeat: int) -> None:
        self._steps, self._repeat = steps, repeat
        self.flows = repeat * sum(step.flows for step in steps)
        self.length = repeat * sum(step.length for step in steps)
        self.experts = repeat * sum(step.experts for step in steps)
        self.ranks = frozenset().union(*(step.ranks for step in steps))
        self.bus_bytes = min(repeat, 2**63) * sum(step.bus_bytes for step in steps)
        self.drawn = any(step.drawn for step in steps)
        self.bursts = all(step.bursts for step in steps)

    def pauses(self) -> Ints:
        return self._pauses

    @cached_property
    def _pauses(self) -> Ints:
        """Pauses that meet add up, also from the end of one repeat to the start of the next."""
        period, at = self.length // self._repeat, 0
        once = np.zeros((period + 1, 2), np.int64)
        for step in self._steps:
            once[at : at + step.length + 1] += step.pauses()
            at += step.length
        pauses = np.vstack([np.tile(once[:-1], (self._repeat, 1)), [0, 0]])
        pauses[period::period] += once[-1]
        return pauses

    def phases(self, luck: Luck, turns: int) -> Phases:
        period, at, parts = self.length // self._repeat, 0, []
        for index, step in enumerate(self._steps):
            if step.length:
                part = step.phases(luck.part(index), turns * self._repeat)
                turn, phase = np.divmod(part.phase, step.length)
                parts.append(part._replace(phase=turn * period + at + phase))
                at += step.length
        return _merged(parts) if len(parts) > 1 else parts[0]

    def table(self, luck: Luck) -> Flows:
        phases = self.phases(luck, 1)
        time, jitter = (column[phases.phase] for column in self._pauses.T)
        time += phases.offset_ns
        # The first pause counts from the workload's `start`, and a gap would count from 0.
        start = np.where(phases.phase == 0, time, 0)
        table = phases.table(start_ns=start, gap_ns=time - start, jitter_ns=jitter)
        if not len(late := np.flatnonzero(jitter)):
            return table
        rank = phases.phase[late] << 32 | table.src[late]
        _, first, group = np.unique(rank, return_index=True, return_inverse=True)
        key = np.arange(len(table))
        key[late] = late[first[group]]
        return replace(table, jitter_key=key)


def _merged(parts: list[Phases]) -> Phases:
    """In order of phase. Steps share the first connection between two hosts, and so on."""
    src, dst, _, size, phase, offset_ns = map(np.concatenate, zip(*parts, strict=True))
    counts = [len(part.src) for part in parts]
    pair = np.unique(src << 32 | dst, return_inverse=True)[1]
    ordinal = _ordinals(np.repeat(np.arange(len(parts)), counts) << 32 | pair)
    _, first, shared = np.unique(ordinal << 32 | pair, return_index=True, return_inverse=True)
    by_step = zip(np.split(shared, np.cumsum(counts)[:-1]), parts, strict=True)
    connection = np.concatenate([names[part.connection] for names, part in by_step])
    order = np.argsort(phase, kind="stable")
    return Phases(src[first], dst[first], *(x[order] for x in (connection, size, phase, offset_ns)))


def _ordinals(values: Ints) -> Ints:
    """For each value, how many before it are equal to it."""
    order = np.argsort(values, kind="stable")
    rising, ordinals = values[order], np.empty_like(values)
    ordinals[order] = np.arange(len(values)) - rising.searchsorted(rising)
    return ordinals
