"""`gpuvec energy measure` and `integrate`."""

import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuvec.cli.options import JsonLine
from gpuvec.cli.terminal import handling, numeric, print_json, print_table
from gpuvec.energy import power
from gpuvec.energy.power.live import recording
from gpuvec.energy.power.logs import integrate_log
from gpuvec.energy.power.trace import TraceWriter
from gpuvec.inputs.errors import InputError, MeasurementError, blaming, quote, warn
from gpuvec.inputs.files import is_among
from gpuvec.inputs.units import NANOSECONDS, parse_time


def measure(
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="After --, a program and its arguments.")
    ],
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print a JSON line. The command's output goes to stderr."),
    ] = False,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Write a row for each GPU and sample, as it comes."),
    ] = None,
    gpus: Annotated[
        list[str] | None,
        typer.Option(
            "--gpu",
            metavar="INDEX|UUID|all",
            help="A GPU as nvidia-smi lists it. By default, all that CUDA can see.",
        ),
    ] = None,
) -> None:
    """Run a command, and print the energy that the GPUs used meanwhile."""
    if trace and is_among(trace, map(Path, command)):
        raise InputError(f"{trace}: the command names this file too; choose another --trace")
    status = 0
    try:
        # Opened first, so that a bad path does not cost a long run.
        with TraceWriter(trace) if trace else nullcontext() as writer:
            with recording(gpus or None, writer.write if writer else lambda *_: None) as energy:
                status = _run(command, as_json, writer.start if writer else lambda: None)
            # Like `time`, this leaves standard output to the command.
            _report(energy, as_json, stderr=True, exit_status=status)
    except MeasurementError as error:
        if not status:
            raise
        print(f"error: {error}", file=sys.stderr)
    if status:
        warn(f"the command ended with status {status}")
        raise typer.Exit(status)


def integrate(
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG",
            help="From nvidia-smi --format=csv, nvidia-smi dmon, dcgmi dmon or measure --trace.",
        ),
    ],
    as_json: JsonLine = False,
    interval: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Between the samples of a log with no times, like 100ms."
        ),
    ] = None,
) -> None:
    """Print the energy in a log of GPUs' power."""
    seconds = None
    if interval is not None:
        # nvidia-smi's -d is in seconds and dcgmi's in milliseconds, so a bare number will not do.
        with blaming("--interval"):
            if interval.replace(".", "", 1).isdecimal():
                raise ValueError(
                    f"{quote(interval)} has no unit; write {interval}s or {interval}ms"
                )
            seconds = parse_time(interval) / NANOSECONDS["s"]
            if not 0.001 <= seconds <= 86_400:
                raise ValueError(f"{quote(interval)} is out of range; give 1ms to 1d")
    _report(integrate_log(log, seconds), as_json, stderr=False)


def _run(command: list[str], divert: bool, started: Callable[[], None]) -> int:
    """The command's exit status, as a shell gives it."""
    try:
        # Descriptors stay open, for arguments like <(zcat data.gz).
        child = subprocess.Popen(command, stdout=2 if divert else None, close_fds=False)
    except OSError as error:
        raise InputError(
            f"cannot run {quote(command[0])} ({error.strerror}); give a program and then its "
            "arguments, or use sh -c '...' for a line of shell"
        ) from None
    # The terminal sends Ctrl-C to the command too, and a second one could cut its clean-up short.
    with (
        handling(signal.SIGINT, signal.SIG_IGN),
        handling(signal.SIGTERM, lambda number, _: child.send_signal(number)),
    ):
        started()
        status = child.wait()
    return status if status >= 0 else 128 - status


def _report(energy: power.Energy, as_json: bool, stderr: bool, **more: int) -> None:
    if as_json:
        gpus = [{"gpu": gpu.gpu, "name": gpu.name, **_totals(gpu)} for gpu in energy.gpus]
        print_json({**_totals(energy), **more, "gpus": gpus})
    else:
        rows: list[tuple[str, power.Energy | power.GpuEnergy]] = [
            (gpu.gpu if gpu.name in (None, gpu.gpu) else f"{gpu.name} ({gpu.gpu[:12]})", gpu)
            for gpu in energy.gpus
        ]
        lines = (
            [label, f"{own.joules:,.1f}", f"{own.seconds:,.2f}", f"{own.watts:,.1f}"]
            for label, own in rows + [("All", energy)] * (len(rows) > 1)
        )
        print_table(["GPU", *numeric("Joules", "Seconds", "Mean watts")], lines, stderr)
    for flag in energy.flags:
        warn(flag)


def _totals(energy: power.Energy | power.GpuEnergy) -> dict[str, Any]:
    figures = {name: round(getattr(energy, name), 3) for name in ("joules", "seconds", "watts")}
    return figures | {"flags": energy.flags}
