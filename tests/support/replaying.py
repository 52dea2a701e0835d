"""Gives short runs their rows and tables from the replays, so that no engine is compiled for them.

The engines' own tests hold the two equal. `gpuvec replay` and a fabric's trace still run an engine.
"""

from collections import namedtuple
from functools import partialmethod
from itertools import islice
from types import SimpleNamespace

import jax
import numpy as np

from gpuvec.fabric.results import metrics
from gpuvec.pool.engine import driver as pool
from gpuvec.pool.results.outcome import Event, Jobs
from gpuvec.runtime import runner
from gpuvec.studies.runs import Batches
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sweeps.compute import Computer

# A test's runs go to the engines once they have had so many events, which take a second or two.
_EVENTS = {"fabric": 300_000, "pool": 50_000}
_Summary = namedtuple("_Summary", "summary")  # all that rows read of the packet engine's


def stand_in(monkeypatch):
    left, engines_log = dict(_EVENTS), pool.LoggedRun

    class Runner(runner.Runner):
        def run(self, which, seeds, usual=0, *, outcomes=False, progress=None):
            rest = np.ones(len(seeds), bool)
            for index in np.unique(which).tolist():
                scenario, own = self.drivers[index].scenario, which == index
                if runs := _replay(scenario, seeds[own], left, np.count_nonzero(rest)):
                    rest &= ~own
                    yield index, _batch(scenario, seeds[own], runs)

            def report(done, _):
                progress(np.count_nonzero(~rest) + done, len(seeds))

            options = {"outcomes": outcomes, "progress": progress and report}
            yield from super().run(which[rest], seeds[rest], usual, **options)

    def logged_run(scenario, seeds, *form):
        if runs := _replay(scenario, seeds, left, len(seeds)):
            return _Logged(runs, _batch(scenario, seeds, runs).outcome)
        return engines_log(scenario, seeds, *form)

    def init(self, *arguments, usual_init, **options):
        usual_init(self, *arguments, **options)
        self.runner.__class__ = Runner

    # These make all rows. Whatever compares an engine with its replay has a runner of its own.
    for owner in Batches, Computer:
        monkeypatch.setattr(owner, "__init__", partialmethod(init, usual_init=owner.__init__))
    monkeypatch.setattr(pool, "LoggedRun", logged_run)


class _Logged:
    """A pool's `LoggedRun` with no pause before its end."""

    def __init__(self, runs, outcome):
        rows = [(place, *event) for place, run in enumerate(runs) for event in run.events]
        events = np.array(rows, np.int64).reshape(-1, 1 + len(Event._fields))
        self.events, self.outcome = lambda: events, lambda: outcome
        settled = (outcome.jobs.settled >= 0).sum(axis=1)
        self.states = SimpleNamespace(tick=outcome.end, clients=SimpleNamespace(settled=settled))

    def __iter__(self):
        yield self.events()


def _replay(scenario, seeds, left, sharers):
    """None if a seed has more than its share of the events that are `left`.

    Also for a user's policy, and at the flow level, where one shape serves nearly all tests.
    """
    built_in = all(own.cls.is_built_in for own in scenario.document.policies.values())
    if not (built_in and getattr(scenario, "packets", True)):
        return None
    runs, share = [], left[scenario.kind] // sharers
    for seed in seeds.tolist():
        replay = SIMULATORS[scenario.kind].Replay(own := scenario.for_seed(seed), seed)
        events = list(islice(replay.events(), share))
        left[scenario.kind] -= len(events)
        if len(events) == share:
            return None
        runs.append(SimpleNamespace(scenario=own, events=events, outcome=replay.outcome()))
    return runs


def _batch(scenario, seeds, runs):
    outcomes = [run.outcome for run in runs]
    if scenario.kind == "fabric":
        stacked = metrics.stacked(outcomes, len(scenario.for_seeds(seeds).tasks))
        summary = metrics.summaries((run.scenario, run.outcome) for run in runs)
        return runner.Batch(seeds, stacked, None, _Summary(summary))
    most = max(len(outcome.jobs.submit) for outcome in outcomes)

    def padded(jobs):
        return Jobs(*(np.pad(x, (0, most - len(x)), constant_values=-1) for x in jobs))

    each = [outcome._replace(jobs=padded(outcome.jobs)) for outcome in outcomes]
    return runner.Batch(seeds, jax.tree.map(lambda *x: np.stack(x), *each), None, None)
