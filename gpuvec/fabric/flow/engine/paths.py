"""The links that each transfer loads, and their weights, which the host works out for a seed.

Tasks on the same connection or bundle share a path. Under spraying, links that always carry the
same load at the same capacity are stood for by one of them, so a leg has a few entries and not one
for each route.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.columns import NONE, firsts, runs
from gpuvec.fabric.model.network import Graph, Ints
from gpuvec.fabric.model.purposes import DETOURS, NEXT_CHOICE
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.transfers import WHOLE
from gpuvec.fabric.policies.routers.ecmp import HASH
from gpuvec.runtime.draws import draw, mix

_Bools = NDArray[np.bool_]
_Loads = Iterator[tuple[Any, Any, Any]]  # legs, links and weights, which broadcast together


class Entries(NamedTuple):
    """In order of their paths."""

    path: Ints
    link: Ints
    weight: Ints


def link_count(graph: Graph) -> int:
    """The graph's; each host's port out, and then in; and one that a cut-off leg waits on."""
    return graph.link_count + 2 * graph.hosts + 1


def _nearest(dividend: Any, divisor: Any) -> Any:
    return np.maximum((2 * dividend + divisor) // np.maximum(2 * divisor, 1), 1)


class Paths:
    """Of one table of tasks. The bundles' come first, and then one for each hash key of a flow."""

    def __init__(self, scenario: Scenario) -> None:
        tasks, self._scenario, self._graph = scenario.tasks, scenario, scenario.network.graph
        flows = np.flatnonzero(tasks.is_flow)
        keys, first, path = np.unique(tasks.hash_key[flows], return_index=True, return_inverse=True)
        bundled = len(tasks.bundles or ())
        self.count = bundled + len(keys) + 1  # the last is a computation's, and is empty
        self.of_task = np.where(tasks.bundle == NONE, self.count - 1, tasks.bundle)
        self.of_task[flows] = bundled + path
        legs = [
            bundled + np.arange(len(keys)),
            tasks.src[flows[first]],
            tasks.dst[flows[first]],
            keys,
        ]
        if own := tasks.bundles:
            legs = list(np.hstack([[runs(own.legs)[0], own.src, own.dst, own.connection], legs]))
        self._path, self._src, self._dst, self._key = legs
        self._nic = scenario.network.servers.nic(self._src, self._dst)
        self._turns = scenario.network.turning_tier(self._src, self._dst)
        self._widths = np.diff([0, *scenario.choice_bounds(), 2**32])
        exact = [
            Fraction(weight) * 2**20 / Fraction(max(scenario.weights))
            for weight in scenario.weights
        ]
        self._shares = np.array([max(int(x + Fraction(1, 2)), 1) for x in exact]) * (
            self._widths > 0
        )

    def stand_ins(self, hit: _Bools) -> Ints:
        """[link] The link that stands for each, given those that any fault ever hits."""
        graph, links = self._graph, np.arange(self._graph.link_count)
        if self._scenario.router.draws_per != "chunk":
            return links
        below = np.zeros(1, np.int64)  # [prefix of the tier below] the one that stands for it
        for tier, ascents in enumerate(graph.ascents[1:], start=1):
            prefix = np.arange(ascents.shape[1])
            faulty = np.zeros(len(prefix), bool)
            for above in graph.ascents[tier:]:
                faulty |= hit[above].any(axis=0).reshape(len(prefix), -1).any(axis=1)
            share = self._shares if tier == 1 else below[prefix // graph.fanouts[tier]]
            rates = self._scenario.network.rates[ascents[:1] if graph.even else ascents]
            traits = np.vstack([share, rates, faulty * (1 + prefix)])
            _, first, kind = np.unique(traits, axis=1, return_index=True, return_inverse=True)
            below = first[kind.ravel()]
            links[ascents] = ascents[:, below]
            links[graph.links.back[ascents]] = graph.links.back[ascents[:, below]]
        return links

    def entries(self, seed: int, dead: _Bools, stand_ins: Ints) -> Entries:
        """While routing takes these links to be dead."""
        loads = [np.broadcast_arrays(*own) for own in self._loads(seed, dead, stand_ins)]
        leg, link, weight = (np.concatenate([own[i].ravel() for own in loads]) for i in range(3))
        links, kept = link_count(self._graph), weight > 0
        places = self._path[leg[kept]] * links + link[kept]
        order = np.argsort(places, kind="stable")
        begins = np.flatnonzero(np.diff(places[order], prepend=NONE))
        path, link = np.divmod(places[order[begins]], links)
        sums = np.append(0, weight[kept][order].cumsum())
        return Entries(path, link, np.diff(sums[begins], append=sums[-1]))

    def _loads(self, seed: int, dead: _Bools, stand_ins: Ints) -> _Loads:
        graph, leg = self._graph, np.arange(len(self._src))
        entered = self._scenario.network.servers.entered(self._src, self._dst)
        ports = graph.link_count + np.stack([self._src, graph.hosts + entered])
        yield leg, ports, WHOLE * (entered != self._src)

        crossing, ends = (
            np.flatnonzero(self._turns > 1),
            np.stack([self._nic, graph.down[self._dst]]),
        )
        live, pair = self._live(crossing, dead)
        cut_off = (self._turns > 0) & dead[ends].any(axis=0)
        cut_off[crossing] |= ~np.asarray(live.any(axis=(1, 2)))[pair]
        yield leg, link_count(graph) - 1, WHOLE * cut_off
        yield leg, ends, WHOLE * ((self._turns > 0) & ~cut_off)

        crossing, pair = crossing[~cut_off[crossing]], pair[~cut_off[crossing]]
        if self._scenario.router.draws_per == "chunk":
            choices = self._sprayed(live, pair, stand_ins)
        else:
            choices = self._hashed(seed, crossing, live, pair)
        for tier, (prefix, weight) in enumerate(choices[: graph.tiers - 1], start=1):
            near, far = (
                graph.ascents[tier][graph.groups[tier][host[crossing], None], prefix]
                for host in (self._nic, self._dst)
            )
            climbs = self._turns[crossing, None] > tier
            yield crossing[:, None], np.stack([near, graph.links.back[far]]), weight * climbs

    def _live(self, legs: Ints, dead: _Bools) -> tuple[_Bools, Ints]:
        """[pair, spine, core] The live routes between two leaves; and [leg] its pair."""
        graph, leaf = self._graph, self._graph.groups[1]
        routes = graph.fanouts[1], graph.stride(1)
        live = np.broadcast_to(self._widths[:, None] > 0, (1, *routes))
        if not dead.any():
            return live, np.zeros(len(legs), np.int64)
        pairs = leaf[self._nic[legs]] * graph.hosts + leaf[self._dst[legs]]
        _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
        for tier, ascents in enumerate(graph.ascents[1:], start=1):
            down = dead[ascents].reshape(len(ascents), routes[0], -1)
            near, far = (down[graph.groups[tier][x[legs[first]]]] for x in (self._nic, self._dst))
            live = live & ~((near | far) & (self._turns[legs[first], None, None] > tier))
        return live, pair

    def _sprayed(self, live: _Bools, pair: Ints, stand_ins: Ints) -> list[tuple[Ints, Ints]]:
        """[tier] The prefixes that stand for others, and [leg, prefix] their weights."""
        shares = self._shares * live.any(axis=2)
        spines = _nearest(WHOLE * shares, shares.sum(axis=1, keepdims=True)) * (shares > 0)
        cores = _nearest(spines, live.sum(axis=2))[..., None] * live
        choices = []
        for ascents, weights in zip(self._graph.ascents[1:], (spines, cores), strict=False):
            prefix = np.flatnonzero(stand_ins[ascents[0]] == ascents[0])
            choices.append((prefix, weights.reshape(len(live), ascents.shape[1])[:, prefix][pair]))
        return choices

    def _hashed(self, seed: int, legs: Ints, live: _Bools, pair: Ints) -> list[tuple[Ints, Any]]:
        """[tier] The prefixes [leg, queue pair] of the drawn routes, and their weight."""
        pairs, cores = self._scenario.router.routes_at_once or 1, live.shape[2]
        drawn = draw(
            seed, HASH, self._key[legs, None].astype(np.uint32), np.arange(pairs, dtype=np.uint32)
        )
        pair = np.broadcast_to(pair[:, None], drawn.shape)

        def mixed(shift: int) -> Ints:
            return np.asarray(mix(drawn + shift), np.int64)

        def detour(choice: Ints, dead: _Bools, weights: Ints, again: Ints, bits: int) -> None:
            sums = weights.cumsum(axis=1)
            choice[dead] = (sums <= again[dead, None] * sums[:, -1:] >> bits).sum(axis=1)

        spine: Any = np.searchsorted(self._widths.cumsum(), drawn, "right")
        usable = np.asarray(live.any(axis=2))
        dead = ~usable[pair, spine]
        detour(spine, dead, self._widths * usable[pair[dead]], mixed(DETOURS[1]) >> 1, 31)
        core = mixed(NEXT_CHOICE) * cores >> 32
        dead = ~live[pair, spine, core]
        detour(core, dead, live[pair[dead], spine[dead]].astype(np.int64), mixed(DETOURS[2]), 32)
        return [(prefix, _nearest(WHOLE, pairs)) for prefix in (spine, spine * cores + core)]


def in_rows(by_routing: list[Entries], paths: int, width: int) -> tuple[Ints, Ints, Ints]:
    """[path] The rows that each takes up, and [routing, row, width] their links and weights."""
    counts = np.stack([np.bincount(own.path, minlength=paths) for own in by_routing])
    rows = -(-counts.max(axis=0) // width)
    links, weights = np.zeros((2, len(by_routing), rows.sum() * width), np.int64)
    for routing, own in enumerate(by_routing):
        place = firsts(rows)[own.path] * width + runs(counts[routing])[1]
        links[routing, place], weights[routing, place] = own.link, own.weight
    size = len(by_routing), -1, width
    return rows, links.reshape(size), weights.reshape(size)
