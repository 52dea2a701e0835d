"""Replays of a few jobs, with times in ticks."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from gpuvec.inputs.document import Document
from gpuvec.pool.model.log import JobLog, Labels
from gpuvec.pool.model.units import SHARE_ONE
from gpuvec.pool.parse import parse
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results.outcome import Outcome


class Replayed(NamedTuple):
    events: list
    outcome: Outcome

    def of(self, *kinds):
        return [event for event in self.events if event.kind in kinds]

    def column(self, name):
        return getattr(self.outcome.jobs, name).tolist()


def _labels(values):
    names = tuple(dict.fromkeys(values))
    return Labels(np.array([names.index(value) for value in values]), names)


def _log(jobs, segment, resample):
    submit, duration, gpus = np.array([job[:3] for job in jobs], float).T
    submit, duration = submit.astype(np.int64), duration.astype(np.int64)

    def stated(key, default):
        return [job[3].get(key, default) if job[3:] else default for job in jobs]

    limit = np.array(stated("limit", 0))
    return JobLog(
        submit=submit,
        duration=duration,
        limit=np.where(limit > 0, limit, duration),
        gpus=np.ceil(gpus).astype(np.int64),
        ids=None,
        skipped={},
        segment=segment,
        resample=resample,
        stated=limit > 0,
        parts=np.round(gpus * SHARE_ONE).astype(np.int64),
        nodes=np.array(stated("nodes", 0)),
        priority=np.array(stated("priority", 0)),
        users=_labels(stated("user", "")),
        types=_labels([tuple(names.split()) for names in stated("types", "")]),
        carried=np.array(stated("carried", False)),
    )


@pytest.fixture
def scenario_of():
    """A job is (submit, duration, GPUs), and then perhaps a dict of the log's other columns."""

    def make(jobs, segment=0, resample=None, **content):
        with warnings.catch_warnings(action="ignore"):
            scenario = parse(Document("test", "test", Path(), content))
        limit = scenario.time_limit if "time_limit" in content else None
        return replace(scenario, log=_log(jobs, segment, resample), time_limit=limit)

    return make


@pytest.fixture
def run(scenario_of):
    """Seed 1 of such a scenario, perhaps with policies of the test's own."""

    def replayed(jobs, own=(), **content):
        policies = {policy.role: policy for policy in own}
        replay = Replay(replace(scenario_of(jobs, **content), **policies), 1)
        events = list(replay.events())
        assert events == sorted(events)
        return Replayed(events, replay.outcome())

    return replayed
