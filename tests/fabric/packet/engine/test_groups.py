"""The form for many hosts, forced on small scenarios and checked by the replay."""

import random
from unittest.mock import Mock

import numpy as np
import pytest
from flow_level import RAILS
from helpers import covering, on_engine, on_replay
from random_transports import TWO_TIERS, Family, random_scenario

from gpuvec.fabric.packet.engine import groups

CASES = {
    "paced go-back-n": Family(TWO_TIERS, 1000, "drop", "go_back_n", "spray", "dcqcn"),
    "servers": Family(RAILS, 1000, "trim", "selective", "adaptive", "nscc"),
}


@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
@pytest.mark.parametrize("name", CASES)
def test_groups_of_hosts_give_what_the_replay_does(name, monkeypatch, tmp_path):
    for constant, hosts in {"_MANY_HOSTS": 1, "_LEAST": 1, "_MOST": 2}.items():
        monkeypatch.setattr(groups, constant, hosts)
    monkeypatch.setattr(groups, "_for_each", spy := Mock(wraps=groups._for_each))
    drawn = (random_scenario(random.Random(n), CASES[name], "plain", tmp_path) for n in range(5))
    scenarios = [scenario.for_seed(1) for scenario in drawn]
    shape = covering(scenarios)
    for scenario in scenarios:
        outcome = on_engine(scenario, [1], shape, block=1)
        for field, expected in on_replay(scenario)[1]._asdict().items():
            np.testing.assert_array_equal(getattr(outcome, field)[0], expected, err_msg=field)
    assert spy.called
