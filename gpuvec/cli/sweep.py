"""`gpuvec sweep` and `gpuvec report`."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gpuvec.cli.options import UNFINISHED, Loader, Seed, by_path, read_share, takes_loader
from gpuvec.cli.terminal import handling, progress, show_seeds
from gpuvec.inputs.errors import warn
from gpuvec.inputs.units import counted
from gpuvec.results.intervals import TOLERANCE
from gpuvec.runtime.devices import start_backend
from gpuvec.runtime.simulator import Progress
from gpuvec.studies.commands import as_argument, command_line
from gpuvec.studies.report.make import make_report
from gpuvec.studies.sweeps.experiment import load_base, plan_experiment, read_shard

_GO_ON = "the rows so far are kept, and the same command goes on from them"


@takes_loader
def sweep(
    loader: Loader,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or one whose sweep goes on.")
    ],
    seeds: Annotated[
        int | None,
        typer.Option(help="How many seeds at each point. By default 1, or an .ini's repeat."),
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH=A,B,C", help="Values to try, as in topology.buffer=64KiB,1MiB."),
    ] = None,
    seed: Seed = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Compute one share of the rows, from 0/N.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compute on a Dask scheduler's workers.")
    ] = None,
) -> None:
    """Run every point of a grid on the same seeds, into a folder of Parquet files."""
    given = by_path("--grid", grid, "PATH=A,B,C, as in topology.buffer=64KiB,1MiB")
    scenario, values = load_base(loader, given)
    share, began = read_shard(shard), time.perf_counter()
    experiment = plan_experiment(scenario, seeds, seed, values)
    warn(*experiment.remarks.before())
    from gpuvec.studies.sweeps.run import run_sweep

    try:
        with progress("Sweeping") as bar, _stoppable(bar) as show:
            swept = run_sweep(experiment, out, share, cluster, show, start_backend)
    except KeyboardInterrupt:
        print(f"stopped; {_GO_ON}", file=sys.stderr)
        raise
    except OSError as error:
        raise OSError(f"{error}; {_GO_ON}") from None

    points, chosen = len(experiment.points), experiment.seeds
    print(
        f"{scenario.name}: {counted(points, 'point')}, {show_seeds(chosen[0], chosen[-1])}"
        + f", shard {share.number}/{share.of}" * (share.of > 1)
    )
    where = f" on {' and '.join(swept.devices)}, in {time.perf_counter() - began:.1f} s"
    before = f"; {swept.found:,} were there already" * (swept.found > 0)
    print(f"Added {swept.added:,} rows to {out}{where * (swept.added > 0)}{before}.")
    print(f"For intervals and figures: {command_line('report', as_argument(out))}")
    warn(*swept.remarks, *swept.cut_short)
    if swept.cut_short:
        raise typer.Exit(UNFINISHED)


@contextmanager
def _stoppable(show: Progress) -> Iterator[Progress]:
    """Ctrl-C stops the block, and so does SIGTERM, which Slurm sends before it kills a job.

    An interrupt is lost if it lands in a finaliser or in code that clears errors, so the next
    report of progress raises it again.
    """
    signalled = False

    def stop(*_: object) -> None:
        nonlocal signalled
        signalled = True
        raise KeyboardInterrupt

    def show_or_stop(done: float, total: int) -> None:
        if signalled:
            raise KeyboardInterrupt
        show(done, total)

    with ExitStack() as stack:
        for number in signal.SIGINT, signal.SIGTERM:
            if signal.getsignal(number) is not signal.SIG_IGN:
                stack.enter_context(handling(number, stop))
        yield show_or_stop


def report(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="DIR|FILE.jsonl", help="A sweep's folder, or the output of `run --json`."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="By default DIR/_report, or FILE-report beside a file."),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric",
            metavar="COLUMN",
            help="A column to draw and compare; repeat it for more. By default completion_us "
            "or jct_mean_s.",
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VALUE|KEY=VALUE",
            help="The variant to compare the others with, as in adaptive or "
            "topology.buffer=1MiB. By default the first.",
        ),
    ] = None,
    tolerance: Annotated[
        str, typer.Option(metavar="SHARE", help="A smaller difference is too small to matter.")
    ] = f"{TOLERANCE:.0%}",
) -> None:
    """Name the best variant, with intervals and figures in Markdown, HTML and CSV."""
    share = read_share("--tolerance", tolerance)
    made = make_report(source, out, metrics or [], baseline or [], start_backend, share)
    print(made.text, "", *(f"Wrote {path}" for path in made.paths), sep="\n")
    warn(*made.problems)
    if not made.whole:
        raise typer.Exit(UNFINISHED)
