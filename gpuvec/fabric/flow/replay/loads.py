"""The links that a transfer loads, and with what weights, by what routing knows."""

from bisect import bisect_right
from collections import Counter
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.purposes import DETOURS, NEXT_CHOICE
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.transfers import WHOLE
from gpuvec.fabric.policies.routers.ecmp import HASH
from gpuvec.runtime.draws import draw, mix

_HEAVIEST_SPINE = 2**20
_Leg = tuple[int, int, int]  # source, target and hash key
_Live = dict[int, list[int]]  # the live cores of each spine that has any; [0] with two tiers


class Loads(NamedTuple):
    weights: dict[int, int]  # by link. The ports out, and then those in, follow the graph's links
    cut_off: bool


def _nearest(amount: int | Fraction, over: int | Fraction) -> int:
    """The quotient, with halves upwards, and at least 1."""
    return max((2 * amount + over) // (2 * over), 1)


class LoadFinder:
    """It holds for as long as the same links are dead, and so remembers its answers."""

    def __init__(self, scenario: Scenario, seed: int, dead: frozenset[int]) -> None:
        self._scenario, self._seed, self._dead = scenario, seed, dead
        self._graph = graph = scenario.network.graph
        self._first: list[int] = graph.first_link.tolist()
        self._back: list[int] = graph.links.back.tolist()
        self._far: list[int] = graph.links.dst.tolist()
        self._cores = graph.routes // graph.fanouts[1]  # of each spine
        self._bounds = [*scenario.choice_bounds(), 2**32]
        self._widths = [high - low for low, high in pairwise([0, *self._bounds])]
        weights = list(map(Fraction, scenario.weights))
        heaviest = max(weights)
        self._shares = [_nearest(_HEAVIEST_SPINE * weight, heaviest) for weight in weights]
        self._found: dict[int | _Leg, Loads] = {}  # by bundle, or by a flow's only leg
        self._live: dict[tuple[int, int], _Live] = {}  # by the two leaves

    def of_task(self, task: int) -> Loads:
        tasks = self._scenario.tasks
        own = int(tasks.src[task]), int(tasks.dst[task]), int(tasks.hash_key[task])
        key = own if tasks.bundle[task] == NONE else int(tasks.bundle[task])
        if key not in self._found:
            weights: Counter[int] = Counter()
            reached = [self._load(weights, *leg) for leg in self._legs(key)]
            self._found[key] = Loads(dict(weights), cut_off=not all(reached))
        return self._found[key]

    def _legs(self, key: int | _Leg) -> list[_Leg]:
        if isinstance(key, tuple):
            return [key]
        bundles = self._scenario.tasks.bundles
        assert bundles is not None
        first = int(bundles.legs[:key].sum())
        own = slice(first, first + int(bundles.legs[key]))
        columns = bundles.src, bundles.dst, bundles.connection
        return list(zip(*(column[own].tolist() for column in columns), strict=True))

    def _load(self, weights: Counter[int], src: int, dst: int, key: int) -> bool:
        """Adds one leg to the weights, and says whether it has a way to its target."""
        servers, graph, router = self._scenario.network.servers, self._graph, self._scenario.router
        within = servers.together(src, dst)
        sender = dst if within else servers.nic(src, dst)
        if sender != src:
            weights[graph.link_count + src] += WHOLE
            weights[graph.link_count + graph.hosts + sender] += WHOLE
        if within:
            return True

        up, down, leaves = sender, self._back[dst], (self._far[sender], self._far[dst])
        crosses = leaves[0] != leaves[1]
        if up in self._dead or down in self._dead or (crosses and not self._live_routes(leaves)):
            return False
        weights[up] += WHOLE
        weights[down] += WHOLE
        if crosses and router.draws_per == "chunk":
            self._spray(weights, leaves)
        elif crosses:
            queue_pairs = router.routes_at_once or 1
            for k in range(queue_pairs):
                route = self._choose(leaves, draw(self._seed, HASH, key, k))
                for link in self._between(leaves, *route):
                    weights[link] += _nearest(WHOLE, queue_pairs)
        return True

    def _spray(self, weights: Counter[int], leaves: tuple[int, int]) -> None:
        live = self._live_routes(leaves)
        total = sum(self._shares[spine] for spine in live)
        for spine, cores in live.items():
            weight = _nearest(WHOLE * self._shares[spine], total)
            for link in self._between(leaves, spine, cores[0])[:2]:
                weights[link] += weight
            for core in cores:
                for link in self._between(leaves, spine, core)[2:]:
                    weights[link] += _nearest(weight, len(cores))

    def _choose(self, leaves: tuple[int, int], u: int) -> tuple[int, int]:
        """A draw's route: a spine and a core, each replaced if it has no live route."""
        live, spine = self._live_routes(leaves), bisect_right(self._bounds, u)
        if spine not in live:
            sums = list(accumulate(self._widths[other] for other in live))
            spine = list(live)[bisect_right(sums, (mix(u + DETOURS[1]) >> 1) * sums[-1] >> 31)]
        cores, core = live[spine], mix(u + NEXT_CHOICE) * self._cores >> 32
        if core not in cores:
            core = cores[mix(u + DETOURS[2]) * len(cores) >> 32]
        return spine, core

    def _live_routes(self, leaves: tuple[int, int]) -> _Live:
        if leaves not in self._live:
            live = self._live[leaves] = {}
            for spine in (spine for spine, width in enumerate(self._widths) if width):
                for core in range(self._cores):
                    if not self._dead or self._dead.isdisjoint(self._between(leaves, spine, core)):
                        live.setdefault(spine, []).append(core)
        return self._live[leaves]

    def _between(self, leaves: tuple[int, int], spine: int, core: int) -> list[int]:
        """Climbs from both leaves until they meet, and gives the links up and down, tier by tier.

        It walks the links, and so checks the tables of ascents that the engine looks paths up in.
        """
        (near, far), links = leaves, list[int]()
        for choice, fanout in zip((spine, core), self._graph.fanouts[1:], strict=False):
            if near == far:
                break
            # A switch's last ports are those that lead up.
            up, down = (self._first[switch + 1] - fanout + choice for switch in (near, far))
            links += up, self._back[down]
            near, far = self._far[up], self._far[down]
        return links
