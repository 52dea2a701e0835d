"""A link's slots follow its own rate."""

from helpers import flows, small

from gpuvec.fabric.packet.engine.driver import Driver


def test_one_fast_spine_does_not_widen_the_other_links():
    topology = {"spines": 4, "uplink_bandwidth": ["800Gbps", "25Gbps", "25Gbps", "25Gbps"]}
    shape = Driver(small(flows((0, 2, "1MiB")), topology=topology)).fit(None)
    slots = dict(zip(shape.graph.link_names(), shape.slots.counts, strict=True))
    # A chunk of 4,160 bytes takes 41.6, 332.8 or 1,331.2 ns, so this many can end within 1 us.
    assert [slots[name] for name in ("leaf0>spine0", "host0>leaf0", "spine1>leaf2")] == [25, 4, 1]
    assert shape.layout.cells == 6 * 25 + 12 * 4 + 18 * 1
