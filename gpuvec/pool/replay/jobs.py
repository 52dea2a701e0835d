"""A job's record, and the arithmetic of its runs."""

from dataclasses import dataclass

from gpuvec.pool.model.scenario import Checkpoint, Scenario
from gpuvec.pool.model.units import SPEED_ONE
from gpuvec.pool.policies.base import Need
from gpuvec.pool.results.outcome import Kind

NOT_YET = -1


def divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    """A delay, and then computing with a pause for each checkpoint."""

    start: int
    delay: int
    computing: int  # the ticks of it that would finish the job
    speed: int
    checkpoint: Checkpoint | None

    @property
    def length(self) -> int:
        pauses = 0
        if self.checkpoint:
            pauses = (self.computing - 1) // self.checkpoint.interval * self.checkpoint.cost
        return self.delay + self.computing + pauses

    def progress(self, now: int) -> tuple[int, int]:
        """The ticks that an unfinished run has computed, and those that checkpoints have saved."""
        elapsed = max(now - self.start - self.delay, 0)
        if not self.checkpoint:
            return elapsed, 0
        interval = self.checkpoint.interval
        written, since = divmod(elapsed, interval + self.checkpoint.cost)
        return written * interval + min(since, interval), written * interval


@dataclass(slots=True, eq=False, kw_only=True)
class JobRecord:
    """A job as its client submits it, and what has become of it. See `outcome.Jobs`."""

    number: int
    submit: int
    client: int
    origin: int
    need: Need
    amount: int  # the GPUs that it uses, as events count them
    user: int
    priority: int
    stated_limit: int  # or 0
    limit: int
    duration: int  # for its hosts: the scheduler goes by the limit
    carried: bool
    place: int = NOT_YET  # in the queue
    start: int = NOT_YET
    wait: int = NOT_YET
    host: int = NOT_YET
    end: int = NOT_YET
    settled: int = NOT_YET
    restarts: int = 0
    preemptions: int = 0
    timed_out: bool = False
    lost: int = 0
    run: Run | None = None  # the one under way
    ran: int = 0  # the ticks of its finished runs
    kept: int = 0  # the work that they kept
    delay: int = 0  # of its next run

    @property
    def gpus(self) -> int:
        return int(self.need.gpus)

    def service(self, now: int) -> int:
        return self.ran + (now - self.run.start if self.run else 0)

    def left(self, now: int) -> int:
        """The work that it requests, less what it would have kept if it were suspended now."""
        done = self.run.progress(now)[0] * self.run.speed // SPEED_ONE if self.run else 0
        return max((self.stated_limit or self.duration) - self.kept - done, 0)

    def begin_run(self, now: int, speed: int, scenario: Scenario) -> int:
        """Returns the tick in which the run ends, if nothing stops it."""
        computing = divide_up((self.duration - self.kept) * SPEED_ONE, speed)
        self.run = run = Run(now, self.delay, computing, speed, scenario.checkpoint)
        self.start, self.wait = now, now - self.submit - (self.ran if scenario.resumes else 0)
        if scenario.kill_at_limit and self.stated_limit:
            return now + min(run.length, self.stated_limit)
        return now + run.length

    def stop_run(self, now: int, how: Kind, scenario: Scenario) -> None:
        run, self.run = self.run, None
        assert run is not None
        elapsed, (computed, kept) = now - run.start, run.progress(now)
        if how == Kind.END:
            self.end, self.timed_out = now, elapsed < run.length
            kept = kept if self.timed_out else run.computing
        elif how == Kind.PREEMPT and scenario.preemption:
            self.preemptions += 1
            self.delay = scenario.preemption.resume
            kept = computed if scenario.preemption.suspends else kept
        else:
            self.delay = scenario.checkpoint.restore if scenario.checkpoint else 0
        self.ran += elapsed
        self.lost += elapsed - kept
        self.kept += kept * run.speed // SPEED_ONE
