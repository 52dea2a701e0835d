"""Where a pool's scheduler settings and its jobs do not suit each other. See docs/remarks.md."""

from collections.abc import Iterator

import numpy as np

from gpuvec.energy.remarks import on_busy, on_caps, on_edition, on_type
from gpuvec.inputs.units import show_time
from gpuvec.pool.model.limits import expected_jobs
from gpuvec.pool.model.log import JobLog
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import HOUR, LOAD_ONE, SECOND, SPEED_ONE
from gpuvec.pool.policies import QUEUES
from gpuvec.pool.policies.queues.backfill import Backfill
from gpuvec.pool.policies.queues.las import Las
from gpuvec.pool.policies.queues.priority import Priority
from gpuvec.pool.policies.queues.sjf import Sjf
from gpuvec.pool.policies.queues.srtf import Srtf
from gpuvec.results.remarks import Concern, Remark
from gpuvec.runtime.simulator import Floats

_GRACE = 120 * SECOND  # Slurm itself kills a job up to a minute or two after its limit
_SOME_WORK, _MUCH_WORK = 0.01, 0.05  # of the GPU-hours
_ROW_NS, _LONG_NS = 10, 60e9  # to go through one waiting job in all of a job's passes; and a run


def on_settings(scenario: Scenario) -> Iterator[Remark]:
    yield from _unused(scenario)
    yield from _unused_priorities(scenario)
    yield from _cut_off(scenario)
    yield from _energy(scenario)
    if log := scenario.log:
        yield from _true_durations(scenario)
        yield from _overruns(scenario, log)
        yield from _carried(scenario, log)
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


def _unused_priorities(scenario: Scenario) -> Iterator[Remark]:
    """Those that the scenario itself gives. A log may well have more than a question needs."""
    spec = scenario.spec
    if isinstance(scenario.queue, Priority) or not scenario.queue.is_built_in:
        return
    given = {
        "the clients' priorities": len({group.priority for group in spec.clients}) > 1,
        "jobs.priorities": spec.jobs and spec.jobs.priorities,
        "shares and accounts": spec.accounts or any(user.shares != 1 for user in spec.users),
    }
    for what in filter(given.get, given):
        text = f"{what} have no effect under {scenario.queue.name}; set scheduler.queue=priority"
        yield Remark(Concern.UNUSED, text)


def _energy(scenario: Scenario) -> Iterator[Remark]:
    spec, draws = scenario.spec, scenario.draws
    sections = {"energy": spec.energy}
    for key in ("hosts", "gpu_types"):
        sections |= {f"{key}.{at}.energy": own.energy for at, own in enumerate(getattr(spec, key))}
    caps, limits = (
        tuple(f"{path}.{key}" for path, keys in sections.items() if getattr(keys, key, None))
        for key in ("power_cap", "power_limit")
    )
    found = [remark for draw in draws for remark in (*on_busy(draw), *on_edition(draw, limits))]
    for draw, kind in dict.fromkeys((host.draw, host.type) for host in scenario.hosts if draws):
        found += on_type(draws[draw], scenario.types[kind])
    found += on_caps([(draw, draw.busy_watts) for draw in draws], caps)
    yield from dict.fromkeys(found)


def _cut_off(scenario: Scenario) -> Iterator[Remark]:
    """A job that really reached its limit loses next to nothing here, as it ran no longer."""
    if not scenario.kill_at_limit:
        return
    limit = scenario.requests.limit
    allowed = np.where(limit > 0, limit * (scenario.slowest / SPEED_ONE), np.inf)
    if log := scenario.log:
        work, cut = _work(scenario, log), np.maximum(1 - allowed / log.duration, 0)
    else:
        means = np.array([client.duration for client in scenario.clients], float)
        jobs = [expected_jobs(client, scenario) for client in scenario.clients]
        work, cut = scenario.amounts * means * jobs, np.exp(-allowed / means)
    if (lost := (work * scenario.accepted) @ cut) > _MUCH_WORK * work.sum():
        yield Remark(
            Concern.CENSORED,
            f"kill_at_limit cuts off up to {lost / work.sum():.0%} of the work, and the times "
            "count those jobs as completed; raise their limits, or use faster GPUs",
        )


def _carried(scenario: Scenario, log: JobLog) -> Iterator[Remark]:
    """No column counts them, so the remark on rejected jobs cannot."""
    work, dropped = _work(scenario, log), ~log.counted & ~scenario.accepted
    if (share := work[dropped].sum() / work.sum()) > _SOME_WORK:
        yield Remark(
            Concern.REJECTED,
            f"jobs that were there when the log began, with {share:.0%} of its GPU-hours, cannot "
            f"run in this pool and are left out; the largest asks for {log.gpus[dropped].max():,} "
            "GPUs",
        )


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
    if scenario.kill_at_limit:
        return
    limit, longest = scenario.requests.limit, log.duration * (SPEED_ONE / scenario.slowest)
    over = scenario.accepted & (limit > 0) & (longest > limit + np.minimum(_GRACE, limit // 10))
    if over.any():
        yield Remark(
            Concern.BEST_CASE,
            f"{over.sum():,} of {len(over):,} jobs may run past their time limits, up to "
            f"{(longest[over] / limit[over]).max():,.3g} times as long, and are let run; to end "
            "them there, set scheduler.kill_at_limit=true",
        )


def _skipped(scenario: Scenario, log: JobLog) -> Iterator[Remark]:
    """The reader warns of them too, but a remark also reaches reports and searches."""
    skipped, kept = log.skipped_gpu_hours, _work(scenario, log).sum() / HOUR
    if skipped > _MUCH_WORK * (skipped + kept):
        yield Remark(
            Concern.BEST_CASE,
            f"the log's skipped rows held {skipped:,.0f} GPU-hours, "
            f"{skipped / (skipped + kept):.0%} of all, so the pool looks less busy than it was; to "
            "keep the jobs that were still running, set jobs.keep_running=true",
        )


def _long_queue(scenario: Scenario, log: JobLog) -> Iterator[Remark]:
    """From the backlog of a pool that wastes no GPU."""
    if not (scenario.queue.reorders or scenario.users.capped) or not scenario.accepted.any():
        return
    work = _work(scenario, log) * scenario.accepted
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
