"""A sprint's order of service, against NumPy's sort."""

from functools import partial

import jax
import numpy as np
import pytest
from helpers import build, flows, resized

from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.packet.engine.support.lining import in_one_line
from gpuvec.fabric.packet.engine.support.packing import Chunk
from gpuvec.runtime import serial


@pytest.mark.parametrize("slots", [5, 29], ids=["by cells", "by chunks"])
def test_chunks_are_lined_up_by_switch_time_and_tie(slots):
    scenario = build(flows((0, 6, 1)), topology={"leaves": 7, "spines": 3, "hosts_per_leaf": 5})
    shape = resized(Driver(scenario).fit(None), slots=slots)
    layout, word, random = shape.layout, shape.chunk_word, np.random.default_rng(slots)
    cell, ingress = np.arange(layout.switch_cells), layout.ports - layout.owners.first_link
    ordered = jax.jit(partial(in_one_line, shape, spare=1))
    for share in (0, 0.02, 0.5, 1):
        # One link's chunks come at different times, and many of different links at the same one.
        offset_ns = cell % slots * 30 + random.integers(0, 2, len(cell))
        port = random.integers(0, shape.graph.most_ports, len(cell))
        held, tie = random.random(len(cell)) < share, random.permutation(shape.graph.most_ports)
        words = np.where(held, word.pack(Chunk(port, offset_ns, *[None] * 4)), word.empty)
        with jax.enable_x64(True), serial.tracing():
            line, count = ordered(words, tie.astype(np.int32))
        order = np.lexsort((tie[ingress], offset_ns, layout.owners.number))
        assert np.asarray(line)[: int(count)].tolist() == order[held[order]].tolist()
