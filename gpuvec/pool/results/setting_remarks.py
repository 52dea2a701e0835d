"""Where a pool's scheduler settings and its jobs do not suit each other. See docs/remarks.md."""

from collections.abc import Iterator

import numpy as np

from gpuvec.inputs.units import show_time
from gpuvec.pool.model.log import JobLog
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import LOAD_ONE, SECOND, SPEED_ONE
from gpuvec.pool.policies import QUEUES
from gpuvec.pool.policies.queues.backfill import Backfill
from gpuvec.pool.policies.queues.las import Las
from gpuvec.pool.policies.queues.priority import Priority
from gpuvec.pool.policies.queues.sjf import Sjf
from gpuvec.pool.policies.queues.srtf import Srtf
from gpuvec.results.remarks import Concern, Remark
from gpuvec.runtime.simulator import Floats

_GRACE = 120 * SECOND  # Slurm itself kills a job up to a minute or two after its limit
_MUCH_WORK = 0.05  # of the GPU-hours
_ROW_NS, _LONG_NS = 10, 60e9  # to go through one waiting job in all of a job's passes; and a run


def on_settings(scenario: Scenario) -> Iterator[Remark]:
    yield from _unused(scenario)
    if log := scenario.log:
        yield from _true_durations(scenario)
        yield from _overruns(scenario, log)
        yield from _skipped(scenario, log)
        yield from _long_queue(scenario, log)


def _unused(scenario: Scenario) -> Iterator[Remark]:
    keys, queue = scenario.spec.scheduler, scenario.queue
    given = keys.model_fields_set
    owners = {key: name for name, order in QUEUES.items() for key in order.model_fields}
    unread = {key: f"the queue '{name}'" for key, name in owners.items() if key in given}
    unread = {key: owner for key, owner in unread.items() if key not in type(queue).model_fields}
    if "half_life" in given and not (queue.shares_fairly or scenario.placement.shares_fairly):
        unread["half_life"] = "the queue 'priority'"
    if keys.preemption and not scenario.preemption:
        unread["preemption"] = "the queues 'priority', 'srtf' and 'las'"
    for key, owner in unread.items():
        text = f"scheduler.{key} has no effect, as it belongs to {owner}; set scheduler.queue"
        yield Remark(Concern.UNUSED, text, (f"scheduler.{key}",))
    priorities = scenario.requests.priority
    if isinstance(queue, Priority) and keys.preemption and len(np.unique(priorities)) < 2:
        text = "no job can preempt another, as all have the same priority; give them priorities"
        yield Remark(Concern.IDLE, text, ("scheduler.preemption",))
    if keys.kill_at_limit and not scenario.requests.limit.any():
        remedy = "set jobs.default_limit" if scenario.log else "give the clients a 'limit'"
        text = f"scheduler.kill_at_limit has no effect, as no job states a limit; {remedy}"
        yield Remark(Concern.IDLE, text, ("scheduler.kill_at_limit",))


def _true_durations(scenario: Scenario) -> Iterator[Remark]:
    queue, unstated = scenario.queue, scenario.requests.limit == 0
    if isinstance(queue, Backfill | Sjf | Srtf) and not isinstance(queue, Las) and unstated.any():
        some = f"{unstated.sum():,} of {len(unstated):,} jobs"
        yield Remark(
            Concern.BEST_CASE,
            f"{'all jobs' if unstated.all() else some} state no time limit, so {queue.name} knows "
            "their true durations, which no real scheduler does; set jobs.default_limit, or name "
            "the log's column in jobs.columns.limit",
        )


def _overruns(scenario: Scenario, log: JobLog) -> Iterator[Remark]:
    limit, needs = scenario.requests.limit, scenario.needs
    longest = log.duration * (SPEED_ONE / needs.slowest[needs.of_origin])
    over = scenario.accepted & (limit > 0) & (longest > limit + np.minimum(_GRACE, limit // 10))
    if over.any() and not scenario.kill_at_limit:
        yield Remark(
            Concern.BEST_CASE,
            f"{over.sum():,} of {len(over):,} jobs may run past their time limits, up to "
            f"{(longest[over] / limit[over]).max():,.3g} times as long, and are let run; to end "
            "them there, set scheduler.kill_at_limit=true",
        )


def _skipped(scenario: Scenario, log: JobLog) -> Iterator[Remark]:
    """The reader warns of them too, but a remark also reaches reports and searches."""
    skipped, kept = log.skipped_gpu_hours, _work(scenario, log).sum() / (3600 * SECOND)
    if skipped > _MUCH_WORK * (skipped + kept):
        yield Remark(
            Concern.BEST_CASE,
            f"the log's skipped rows held {skipped:,.0f} GPU-hours, "
            f"{skipped / (skipped + kept):.0%} of all, so the pool looks less busy than it was; to "
            "keep the jobs that were still running, set jobs.keep_running=true",
        )


def _long_queue(scenario: Scenario, log: JobLog) -> Iterator[Remark]:
    """From the backlog of a pool that wastes no GPU."""
    work = _work(scenario, log) * scenario.accepted
    if not (scenario.queue.reorders or scenario.users.capped) or not work.any():
        return
    order = np.argsort(log.submit)
    load, repeats = (
        (log.resample.load / LOAD_ONE, log.resample.draws / log.days) if log.resample else (1, 1)
    )
    surplus = work[order].cumsum() - scenario.capacity * log.submit[order] / load
    backlog = (surplus - np.minimum.accumulate(surplus)) / work.mean()
    waiting = np.minimum(backlog, np.arange(len(order))).mean() * repeats
    if (ns := _ROW_NS * waiting * len(order) * repeats) > _LONG_NS:
        yield Remark(
            Concern.FORECAST,
            f"some {waiting:,.0f} jobs will wait at once, and priorities and caps go through them "
            f"all in each pass, so a seed may take {show_time(ns)}; add GPUs, or use part of "
            "the log",
        )


def _work(scenario: Scenario, log: JobLog) -> Floats:
    return np.asarray(scenario.amounts / scenario.unit * log.duration)
