"""Which routes are live, and how a draw chooses among them."""

from bisect import bisect_right
from itertools import accumulate, pairwise

from gpuvec.fabric.model.purposes import CORE, CORE_DETOUR, SPINE_DETOUR
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.wiring import Wiring
from gpuvec.runtime.draws import mix


class Routes:
    def __init__(self, scenario: Scenario, wiring: Wiring) -> None:
        self._wiring = wiring
        self._per_spine = scenario.network.clos.routes_per_spine
        self._bounds = scenario.spine_bounds()
        self._widths = [high - low for low, high in pairwise([0, *self._bounds, 2**32])]
        self._dead: set[int] = set()
        self._by_leaves: dict[tuple[int, int], dict[int, list[int]]] = {}

    def learn(self, dead: set[int]) -> None:
        """From now on, these are the dead links."""
        self._dead = dead
        self._by_leaves.clear()

    def is_live(self, src: int, dst: int, route: int) -> bool:
        """For a route that `choose` gave, whose spine therefore has a width."""
        return self._dead.isdisjoint(link.number for link in self._wiring.path(src, dst, route))

    def cut_off(self, src: int, dst: int) -> bool:
        return bool(self._dead) and not self._live(src, dst)

    def choose(self, src: int, dst: int, u: int) -> int:
        spine = bisect_right(self._bounds, u)
        core: int = mix(u + CORE) * self._per_spine >> 32 if self._per_spine > 1 else 0
        if self._dead and (live := self._live(src, dst)):
            if spine not in live:
                sums = list(accumulate(self._widths[other] for other in live))
                point = (mix(u + SPINE_DETOUR) >> 1) * sums[-1] >> 31
                spine = list(live)[bisect_right(sums, point)]
            if core not in (cores := live[spine]):
                core = cores[mix(u + CORE_DETOUR) * len(cores) >> 32]
        return spine * self._per_spine + core

    def _live(self, src: int, dst: int) -> dict[int, list[int]]:
        """The cores of the live routes, for each spine that has any, in rising order."""
        wiring = self._wiring
        if wiring.from_host[src].number in self._dead or wiring.to_host[dst].number in self._dead:
            return {}
        leaves = wiring.leaves(src, dst)
        if leaves not in self._by_leaves:
            live = self._by_leaves.setdefault(leaves, {})
            for route in range(len(self._widths) * self._per_spine):
                spine, core = divmod(route, self._per_spine)
                if self._widths[spine] and self.is_live(src, dst, route):
                    live.setdefault(spine, []).append(core)
        return self._by_leaves[leaves]
