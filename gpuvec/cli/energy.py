"""`gpuvec energy`: its commands, and `calibrate` itself."""

import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from gpuvec.cli import energy_measure, energy_model
from gpuvec.cli.terminal import console
from gpuvec.energy.errors import MeasurementError
from gpuvec.inputs.errors import InputError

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
    from gpuvec.energy.calibration import flow, reading
    from gpuvec.energy.calibration.folder import Folder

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
    measured = reading.measurements(Folder(out))
    flagged = sum(bool(each.flags) for each in measured)
    print(f"{out}: {len(measured)} runs, of which {flagged} are flagged; {len(failures)} failed.")
    for each in measured:
        if each.flags:
            print(f"  {each.step.name}: {'; '.join(each.flags)}")
    if (drift := reading.drift(measured)) is not None:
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
app.command(context_settings=energy_measure.MEASURE_SETTINGS)(energy_measure.measure)
app.command()(energy_measure.integrate)
