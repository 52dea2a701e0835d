"""Each link's transfers in a trace at the flow level, against what the replay loads."""

from collections import defaultdict

import pytest
from flow_level import random_flow_scenario, replayed

from gpuvec.fabric.flow.replay.kernel import Replay
from gpuvec.results import recording
from gpuvec.studies.trace import record_trace

pytestmark = pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")


@pytest.mark.parametrize("number", range(8))
def test_a_link_lists_the_transfers_that_loaded_it(monkeypatch, number):
    scenario, found, send = random_flow_scenario(number), defaultdict(set), Replay._send

    def noting(replay, now, then):
        for transfer in replay._sending if then > now else ():
            for link in transfer.loads[0] if transfer.loads else ():
                found[link].add(transfer.task)
        send(replay, now, then)

    monkeypatch.setattr(Replay, "_send", noting)
    monkeypatch.setattr(recording, "MOST_FRAMES", 16)
    replayed(scenario)
    assert record_trace(scenario, 1)["link_flows"] == [
        {"link": link, "count": len(found[link]), "flows": sorted(found[link])}
        for link in sorted(found)
        if link < scenario.network.graph.link_count
    ]
