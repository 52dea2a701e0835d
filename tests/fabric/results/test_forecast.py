"""A forecast goes through the flows a piece at a time."""

import pytest
from helpers import build, flows, peak_bytes, small

from gpuvec.fabric.model import tasks
from gpuvec.fabric.results.forecast import forecast

RING = {"type": "ring_all_reduce", "size": "6MiB"}
INCAST = flows(*((host, 5, "1MiB") for host in range(5)))


@pytest.mark.parametrize(
    "workload, cause",
    [(RING, "the flows from host 1 to host 2"), (INCAST, "the flows to host 5")],
)
def test_it_does_not_depend_on_where_the_pieces_end(monkeypatch, workload, cause):
    scenario = small(workload)
    whole = forecast(scenario)
    monkeypatch.setattr(tasks, "_PIECE", 4)
    assert forecast(scenario) == whole and whole.cause == cause


def test_it_takes_a_few_columns_of_memory():
    scenario = build(RING, topology={"leaves": 32, "spines": 16, "hosts_per_leaf": 16})
    assert peak_bytes(lambda: forecast(scenario)) < 3 * 8 * len(scenario.tasks)
