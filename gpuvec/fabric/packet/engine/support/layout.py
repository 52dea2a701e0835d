"""Where each link's chunks lie in a row of the calendar, and in the list that switches serve."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model.network import Graph, Ints
from gpuvec.runtime.words import Word


@dataclass(frozen=True)
class Slots:
    """The chunks that each link can deliver in one tick, as a value that can be hashed."""

    data: bytes

    @classmethod
    def of(cls, counts: Ints) -> "Slots":
        return cls(counts.astype(np.int64).tobytes())

    @property
    def counts(self) -> Ints:
        """[link]"""
        return np.frombuffer(self.data, np.int64)

    def covering(self, other: "Slots") -> "Slots":
        return Slots.of(np.maximum(self.counts, other.counts))

    def __repr__(self) -> str:
        return f"<{self.counts.min()} to {self.counts.max()} slots>"


class FarEnd(NamedTuple):
    """Where a link leads."""

    first_cell: Any  # of its slots, in a row of the calendar
    fewer_slots: Any  # than the link with the most
    level: Any  # the receiver's tier, counted from 0 for the lowest switches. 0 for a host too
    first_up: Any  # the receiver's first port up; 0 if it has none, or if the link leads down


class Bank(NamedTuple):
    """Switches that lie side by side in a row, each in as many cells, and are sorted together."""

    nodes: Ints
    first_cell: int
    width: int

    @property
    def cells(self) -> slice:
        return slice(self.first_cell, self.first_cell + len(self.nodes) * self.width)


class Owner(NamedTuple):
    """The switch that a cell belongs to."""

    number: Any  # in the order of the row
    first_link: Any


class Rows(NamedTuple):
    """All switches' cells, in rows of one length. Narrow switches that are neighbours share one."""

    cell: Any  # [row, i] or -1 past the row's last
    first_link: Any  # [row]
    ports_before: Any  # [row, i] those of the row's earlier switches
    ingress: Any  # [row, i] the port by which the cell is filled


class Layout:
    """A row holds chunks by their receiver: the banks of switches, and then the hosts.

    So a tick's arrivals are slices of it. The links of all hosts have as many slots.
    """

    def __init__(self, graph: Graph, slots: Slots, backend: str) -> None:
        self._graph, self.slots = graph, slots.counts.astype(np.int32)  # [link]
        self.most_slots = int(self.slots.max())
        self.sent_slots, self.received_slots = map(int, self.slots[[0, graph.down[0]]])
        self._incoming = slots.counts[graph.links.back]  # [link] through the same port
        widths = np.add.reduceat(self._incoming, graph.first_link[:-1])[graph.hosts :]
        # A bank costs a GPU launches, and a CPU only its cells. So there, narrow ones go apart.
        octaves = 0 if backend == "gpu" else np.frexp(widths)[1]
        kinds = np.diff(graph.first_link)[graph.hosts :] * 64 + octaves
        self.banks: list[Bank] = []
        self.switch_cells = 0
        for kind in np.unique(kinds):
            own = np.flatnonzero(kinds == kind)
            self.banks.append(Bank(graph.hosts + own, self.switch_cells, int(widths[own].max())))
            self.switch_cells = self.banks[-1].cells.stop
        self.cells: int = self.switch_cells + graph.hosts * self.received_slots
        self.widest = int(widths.max())

    @cached_property
    def far_ends(self) -> FarEnd:
        """[link]"""
        graph, (src, dst, back) = self._graph, self._graph.links
        first = self.switch_cells + self.received_slots * np.arange(len(graph.node_tiers))
        for bank in self.banks:
            first[bank.nodes] = bank.first_cell + bank.width * np.arange(len(bank.nodes))
        earlier = np.cumsum(self._incoming) - self._incoming
        by_port = first[src] + earlier - earlier[graph.first_link[src]]
        tier = graph.node_tiers[dst]
        first_up = np.diff(graph.first_link)[dst] - np.append(graph.fanouts, 0)[tier]
        return FarEnd(
            first_cell=by_port[back],
            fewer_slots=self.most_slots - self.slots,
            level=np.maximum(tier - 1, 0),
            first_up=np.where((src < dst) & (tier < graph.tiers), first_up, 0),
        )

    @cached_property
    def far_end_word(self) -> Word[FarEnd]:
        return Word(FarEnd(*(column.max() + 1 for column in self.far_ends)))

    @cached_property
    def even(self) -> bool:
        """Whether all links have as many slots."""
        return not self.far_ends.fewer_slots.any()

    def ingress_ports(self, bank: Bank) -> Any:
        """[switch, cell] The port by which it is filled. One row stands for all that are alike."""
        links, begins = self._graph.links, np.zeros(self.cells, np.int32)
        begins[self.far_ends.first_cell[links.back]] = 1
        ports = begins[bank.cells].reshape(-1, bank.width).cumsum(axis=1, dtype=np.int32) - 1
        return ports[:1] if (ports == ports[0]).all() else ports

    @cached_property
    def ports(self) -> Ints:
        """[cell of a switch] The port by which it is filled, as the link that leaves by that."""
        first_link = self._graph.first_link
        by_bank = (first_link[bank.nodes, None] + self.ingress_ports(bank) for bank in self.banks)
        return np.concatenate([ports.ravel() for ports in by_bank])

    @cached_property
    def owners(self) -> Owner:
        """[cell of a switch]"""
        widths = np.concatenate([np.full(len(bank.nodes), bank.width) for bank in self.banks])
        first_link = self._graph.first_link[np.concatenate([bank.nodes for bank in self.banks])]
        columns = np.arange(len(widths)), first_link
        return Owner(*(np.repeat(column, widths).astype(np.int32) for column in columns))

    def stretches(self, size: int) -> tuple[Any, Any]:
        """For each run of so many cells, the runs in which its switches begin, and end before."""
        number, first = self.owners.number, np.arange(0, self.switch_cells, size)
        begins = np.searchsorted(number, number[first]) // size
        ends = -(-np.searchsorted(number, np.maximum.reduceat(number, first), "right") // size)
        return begins.astype(np.int32), ends.astype(np.int32)

    @cached_property
    def rows(self) -> Rows:
        """A row has no more ports than the largest switch, so a chunk can name any of them."""
        graph, (src, _, back) = self._graph, self._graph.links
        earlier, firsts = np.append(0, np.cumsum(self._incoming)), [graph.hosts]
        for first, end in pairwise(graph.first_link[graph.hosts :]):
            cells, ports = earlier[end] - earlier[firsts[-1]], end - firsts[-1]
            if cells > self.widest or ports > graph.most_ports:
                firsts.append(first)
        first_link = np.array(firsts)
        place = earlier[first_link, None] + np.arange(self.widest)
        used = place < earlier[[*firsts[1:], -1], None]
        link = np.where(used, np.searchsorted(earlier, place, "right") - 1, first_link[:, None])
        cell = np.where(used, self.far_ends.first_cell[back[link]] + place - earlier[link], -1)
        own_first = graph.first_link[src[link]]
        columns = cell, first_link, own_first - first_link[:, None], link - own_first
        return Rows(*(column.astype(np.int32) for column in columns))


lay_out = lru_cache(maxsize=16)(Layout)
