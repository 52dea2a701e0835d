"""`gpuvec energy measure` and `integrate`."""

import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuvec.cli.options import JsonLine
from gpuvec.cli.terminal import handling, numeric, print_json, print_table
from gpuvec.energy import power
from gpuvec.energy.power.smi_log import integrate_log
from gpuvec.inputs.errors import InputError, MeasurementError, quote, warn
from gpuvec.inputs.files import save_table, write_csv


def measure(
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="After --, a program and its arguments.")
    ],
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print a JSON line. The command's output goes to stderr."),
    ] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write a row for each GPU and sample.")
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
    status = 0
    try:
        # Opened first, so that a bad path does not cost a long run.
        with write_csv(trace) if trace else nullcontext() as file:
            with power.measure(gpus or None) as energy:
                status = _run(command, divert=as_json)
            # Like `time`, this leaves standard output to the command.
            _report(energy, as_json, stderr=True, exit_status=status)
            if file:
                save_table(energy.trace, file)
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
        typer.Argument(metavar="LOG.csv", help="From nvidia-smi --query-gpu=... --format=csv."),
    ],
    as_json: JsonLine = False,
) -> None:
    """Print the energy in a log of nvidia-smi's timestamp and power.draw."""
    _report(integrate_log(log), as_json, stderr=False)


def _run(command: list[str], divert: bool) -> int:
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
