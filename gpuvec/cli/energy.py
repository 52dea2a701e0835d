"""`gpuvec energy`: the commands that measure, and the list of all its commands."""

import json
import signal
import subprocess
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

from gpuvec.cli import energy_model
from gpuvec.cli.terminal import console
from gpuvec.energy import power
from gpuvec.energy.errors import MeasurementError
from gpuvec.energy.power.smi_log import integrate_log
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import save_table, write_csv

app = typer.Typer(help="Measure, fit and use a GPU's energy model.", no_args_is_help=True)


@app.command()
def calibrate(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or one whose calibration goes on.")
    ],
    quick: Annotated[
        bool, typer.Option("--quick", help="Try the whole path on a few kernels, in a minute.")
    ] = False,
) -> None:
    """Measure kernels on the first visible GPU, and fit and validate its model."""
    from gpuvec.energy.calibration import flow, folder

    errors = console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Finding the GPU", total=None)

        def show(what: str, done: int, total: int) -> None:
            bar.update(task, description=what, completed=done, total=total)
            if not errors.is_terminal:  # a batch job's log
                errors.print(f"{what}: {done} of {total} done")

        # As an exit, so that the processes on the card are ended too.
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            failures = flow.calibrate(out, quick, show)
        finally:
            signal.signal(signal.SIGTERM, before)

    for failure in failures:
        warnings.warn(f"could not measure {failure}", stacklevel=1)
    measured = folder.measurements(folder.CalibrationFolder(out))
    flagged = sum(bool(each.flags) for each in measured)
    print(f"{out}: {len(measured)} runs, of which {flagged} are flagged; {len(failures)} failed.")
    for each in measured:
        if each.flags:
            print(f"  {each.step.name}: {'; '.join(each.flags)}")
    if (drift := folder.drift(measured)) is not None:
        print(f"The reference kernel's energy drifted by {drift:.1%}.")
    try:
        energy_model.fit(out, out / "model.json")
        with warnings.catch_warnings(action="ignore"):  # `fit` has given them
            energy_model.validate(out / "model.json", out)
    except InputError as error:
        raise MeasurementError(f"the runs are saved, but give no checked model: {error}") from None
    if quick:
        print("These few kernels prove the path, and are too few for a model to rely on.")


for command in (energy_model.fit, energy_model.validate, energy_model.predict):
    app.command()(command)


# Options after the program's name are the program's.
@app.command(context_settings={"allow_interspersed_args": False})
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
        with ExitStack() as files:
            # Opened first, so that a bad path does not cost a long run.
            file = files.enter_context(write_csv(trace)) if trace else None
            with power.measure(gpus or None) as energy:
                status = _run(command, divert=as_json)
            # Like `time`, this leaves standard output to the command.
            _report(energy, as_json, sys.stderr, exit_status=status)
            if file:
                save_table(energy.trace, file)
    except MeasurementError as error:
        if not status:
            raise
        print(f"error: {error}", file=sys.stderr)
    if status:
        warnings.warn(f"the command ended with status {status}", stacklevel=1)
        raise typer.Exit(status)


@app.command()
def integrate(
    log: Annotated[
        Path,
        typer.Argument(metavar="LOG.csv", help="From nvidia-smi --query-gpu=... --format=csv."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line.")] = False,
) -> None:
    """Print the energy in a log of nvidia-smi's timestamp and power.draw."""
    _report(integrate_log(log), as_json, sys.stdout)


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
    before = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number)),
    }
    try:
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _report(energy: power.Energy, as_json: bool, file: TextIO, **more: int) -> None:
    if as_json:
        gpus = [{"gpu": gpu.gpu, "name": gpu.name, **_figures(gpu)} for gpu in energy.gpus]
        print(json.dumps({**_figures(energy), **more, "gpus": gpus}))
    else:
        figures = (Column(name, justify="right") for name in ("Joules", "Seconds", "Mean watts"))
        table = Table("GPU", *figures, box=None, pad_edge=False)
        rows: list[tuple[str, power.Energy | power.GpuEnergy]] = [
            (gpu.gpu if gpu.name in (None, gpu.gpu) else f"{gpu.name} ({gpu.gpu[:12]})", gpu)
            for gpu in energy.gpus
        ]
        for label, own in rows + [("All", energy)] * (len(rows) > 1):
            table.add_row(label, f"{own.joules:,.1f}", f"{own.seconds:,.2f}", f"{own.watts:,.1f}")
        Console(file=file, width=200, markup=False, highlight=False, emoji=False).print(table)
    for flag in energy.flags:
        warnings.warn(flag, stacklevel=1)


def _figures(energy: power.Energy | power.GpuEnergy) -> dict[str, Any]:
    figures = {name: round(getattr(energy, name), 3) for name in ("joules", "seconds", "watts")}
    return figures | {"flags": energy.flags}
