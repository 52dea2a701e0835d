"""The tasks of a trace's collectives, on the channels that the built-in collectives use."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.formats.operations import SHORTER, Kind
from gpuvec.fabric.model.bundles import Bundles, Form
from gpuvec.fabric.model.columns import NONE, firsts, runs
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.workloads import channels
from gpuvec.fabric.workloads.collectives import channel_rate, segment_count
from gpuvec.fabric.workloads.pattern import Site

_ON_RINGS = (Kind.ALL_REDUCE, Kind.ALL_GATHER, Kind.REDUCE_SCATTER)
_MOST_PAIRED = 16  # ranks of an all-to-all that keeps a flow for each pair at the flow level


class Lanes(NamedTuple):
    """[task] What the tasks of a collective run on."""

    src: Any
    dst: Any
    bundle: Any
    connection: Any
    legs: Any
    channels: Any  # among which its bytes are shared
    members: Any
    rate: Any  # of a channel


class Teams:
    """A team is the lanes of one kind of collective, in one group or in several that are alike."""

    def __init__(self, site: Site, lockstep: bool) -> None:
        self._site, self._form = site, Form.LOCKSTEP if lockstep else Form.RING
        self._numbers: dict[tuple[Kind, int], int] = {}
        self._teams: list[Ints] = []  # [field of Lanes, task]
        self._bundles: list[Bundles] = []
        self._bundle_count = self.connections = 0

    def team(self, kind: Kind, resource: int, hosts: Ints) -> int:
        """Its number. The hosts are by group and member."""
        key = Kind.ALL_REDUCE if kind in _ON_RINGS else kind, resource
        if key not in self._numbers:
            self._numbers[key] = len(self._teams)
            self._teams.append(np.hstack(list(self._lanes(kind, hosts))))
        return self._numbers[key]

    @property
    def bundles(self) -> Bundles | None:
        return Bundles.joined(self._bundles) if self._bundles else None

    @property
    def sizes(self) -> Ints:
        """[team] How many tasks it has."""
        return np.array([team.shape[1] for team in self._teams], np.int64)

    def tasks(self, team: Ints, kind: Ints, size: Ints) -> tuple[Lanes, Ints, Ints]:
        """The lanes of these collectives in turn, the bytes on each one's legs, and its steps."""
        own, within = runs(self.sizes[team])
        every = np.hstack([np.zeros((len(Lanes._fields), 0), np.int64), *self._teams])
        lanes = Lanes(*every[:, firsts(self.sizes)[team][own] + within])
        kind, size, n = kind[own], size[own].astype(float), lanes.members
        rings, pairs = np.isin(kind, _ON_RINGS), kind == Kind.ALL_TO_ALL
        steps = np.where(rings, (1 + (kind == Kind.ALL_REDUCE)) * (n - 1), 1)
        size = np.ceil(np.where(rings | pairs, size * steps / n, size) / lanes.channels)
        steps = np.where(rings | pairs, steps, segment_count(size, lanes.rate)).clip(min=1)
        return lanes, np.maximum(size, steps).astype(np.int64), steps * (lanes.bundle != NONE)

    def _lanes(self, kind: Kind, groups: Ints) -> Iterator[Ints]:
        site, n = self._site, groups.shape[1]
        make: Any = partial(channels.rings, form=self._form)
        if kind is Kind.ALL_TO_ALL:
            make = channels.exchange
        elif kind not in _ON_RINGS:
            make, groups = channels.chains, groups[:, :: -1 if kind is Kind.REDUCE else 1]
        legs = groups.size * (n if kind is Kind.ALL_TO_ALL else min(n, site.servers.size))
        site.check_room((self.connections + legs) // 2, SHORTER)
        # Groups that are placed alike keep in step, so at the flow level they share their tasks.
        by_placement = defaultdict(list)
        for index, hosts in enumerate(groups):
            placement = tuple(np.unique_counts(hosts // site.servers.size).counts.tolist())
            by_placement[index if site.packets else placement].append(hosts)
        paired = kind is Kind.ALL_TO_ALL and len(groups) == 1 and n <= _MOST_PAIRED
        for alike in by_placement.values():
            own = _merged([make(hosts, site.servers) for hosts in alike])
            own = replace(own, connection=self.connections + np.arange(len(own.src)))
            self.connections += len(own.src)
            rate = channel_rate(alike[0], site, len(own))
            if paired or (kind is Kind.ALL_TO_ALL and site.packets):
                lanes = Lanes(own.src, own.dst, NONE, own.connection, 1, 1, n, rate)
            else:
                first, numbers = firsts(own.legs), self._bundle_count + np.arange(len(own))
                ends = own.src[first], own.dst[first]
                lanes = Lanes(*ends, numbers, own.connection[first], own.legs, len(own), n, rate)
                self._bundles.append(own)
                self._bundle_count += len(own)
            yield np.array(np.broadcast_arrays(*lanes), np.int64)


def _merged(groups: list[Bundles]) -> Bundles:
    """A bundle for each channel, with that channel's legs in all groups."""
    joined, count = Bundles.joined(groups), len(groups[0])
    order = np.lexsort((joined.level, runs(joined.legs)[0] % count))
    by_leg = {key: own[order] for key, own in vars(joined).items() if key not in ("form", "legs")}
    return Bundles(groups[0].form, groups[0].legs * len(groups), **by_leg)
