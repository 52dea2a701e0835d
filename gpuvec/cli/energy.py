"""`gpuvec energy`, and its commands."""

import os
import signal
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from gpuvec.cli import energy_measure, energy_tables
from gpuvec.cli.options import JsonLine
from gpuvec.cli.terminal import handling, print_json, progress
from gpuvec.energy import model as energy_model
from gpuvec.energy.columns import check_layout
from gpuvec.energy.model.model import shipped_file
from gpuvec.energy.tables import read_table
from gpuvec.inputs.errors import InputError, MeasurementError, quote, warn
from gpuvec.inputs.files import check_folder, is_among, shipped_models
from gpuvec.runtime.deferred import jax
from gpuvec.studies.commands import program

ModelFile = Annotated[
    Path,
    typer.Argument(metavar="MODEL.json", help="What `fit` wrote, or a name from `energy models`."),
]
ColumnNames = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="FIELD=NAME", help="A table's name for a field or term: seconds=time."
    ),
]
Units = Annotated[
    list[str] | None,
    typer.Option("--unit", metavar="FIELD=UNIT", help="Its unit or factor: seconds=ms, flops=1e9."),
]
Measured = Annotated[
    Path,
    typer.Argument(
        metavar="DIR|TABLE.csv",
        help="A calibration, or a table of name, seconds, joules or watts, and counts.",
    ),
]

app = typer.Typer(help="Measure, fit and use a GPU's energy model.", no_args_is_help=True)


@app.command()
def models(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each.")] = False,
) -> None:
    """List the models that come with gpuvec, and what each was fitted on."""
    for name in shipped_models():
        model = energy_model.load_model(shipped_file(name))
        if as_json:
            print_json({"name": name, **model.model_dump()})
        else:
            energy_tables.print_model(name, model)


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

    # As an exit, so that the processes on the card are ended too.
    as_exit = handling(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with progress("Finding the GPU") as show, as_exit:
        failures = flow.calibrate(out, quick, lambda what, done, total: show(done, total, what))
    for failure in failures:
        warn(f"could not measure {failure}")
    measured = folder.measurements(folder.CalibrationFolder(out))
    flagged = sum(bool(each.flags) for each in measured)
    print(f"{out}: {len(measured)} runs, of which {flagged} are flagged; {len(failures)} failed.")
    for each in measured:
        if each.flags:
            print(f"  {each.step.name}: {'; '.join(each.flags)}")
    if (drift := folder.drift(measured)) is not None:
        print(f"The reference kernel's energy drifted by {drift:.1%}.")
    try:
        fit(out, out / "model.json")
        with warnings.catch_warnings(action="ignore"):  # `fit` has given them
            validate(out / "model.json", out)
    except InputError as error:
        raise MeasurementError(f"the runs are saved, but give no checked model: {error}") from None
    if quick:
        print("These few kernels prove the path, and are too few for a model to rely on.")


@app.command()
def fit(
    table: Measured,
    out: Annotated[Path, typer.Option(metavar="MODEL.json", help="Where to write the model.")],
    seed: Annotated[int, typer.Option(min=0, help="For the bootstrap intervals.")] = 0,
    column: ColumnNames = None,
    unit: Units = None,
    counts: Annotated[
        str | None, typer.Option(metavar="A,B", help="The only columns to fit as counts.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Cross-validate by this column. By default, `family`."),
    ] = None,
) -> None:
    """Fit an energy model to measured kernels, and print its coefficients."""
    _check_model_path(out, table)
    given = _mapping(column, unit)
    only = None if counts is None else map(str.strip, counts.split(","))
    measured = read_table(table, check_layout(given["columns"], given["units"], only, group))
    jax.config.update("jax_platforms", "cpu")  # even starting its GPU back end takes memory there
    model = energy_model.fit(measured, seed=seed)
    model.save(out)
    energy_tables.print_fit(model, str(table))
    print(f"Wrote {out}. Check it on other kernels with `{program()} energy validate`.")


@app.command()
def validate(
    model: ModelFile,
    table: Measured,
    as_json: JsonLine = False,
    training: Annotated[
        bool, typer.Option("--training", help="Check a calibration's training kernels too.")
    ] = False,
    plots: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the plots go. By default, beside MODEL.json."),
    ] = None,
    no_plots: Annotated[bool, typer.Option("--no-plots", help="Write no plots.")] = False,
    column: ColumnNames = None,
    unit: Units = None,
) -> None:
    """Compare a model's predictions with measurements, and with constant power."""
    loaded = energy_model.load_model(model)
    result = energy_model.validate(loaded, table, training=training, **_mapping(column, unit))
    paths = [] if no_plots else _plot(result, loaded, model, table, plots)
    if as_json:
        print_json({**vars(result), "rows": result.rows.to_dict("records"), "plots": paths})
        return
    energy_tables.print_validation(result, loaded)
    if paths:
        print(f"Wrote {' and '.join(paths)}.")


@app.command()
def predict(
    model: ModelFile,
    counts: Annotated[
        Path,
        typer.Argument(
            metavar="COUNTS.csv", help="An `ncu --csv` export, or a table of name, seconds, counts."
        ),
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON line for each kernel.")
    ] = False,
    column: ColumnNames = None,
    unit: Units = None,
) -> None:
    """Predict each kernel's energy from its counts."""
    loaded = energy_model.load_model(model)
    frame = energy_model.predict(loaded, counts, **_mapping(column, unit))
    if as_json:
        for row in frame.to_dict("records"):
            print_json(row)
    else:
        energy_tables.print_predictions(frame, loaded)


# Options after the program's name are the program's.
app.command(context_settings={"allow_interspersed_args": False})(energy_measure.measure)
app.command()(energy_measure.integrate)


def _mapping(columns: list[str] | None, units: list[str] | None) -> dict[str, dict[str, str]]:
    def pairs(option: str, given: list[str] | None, example: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for text in given or ():
            key, _, value = map(str.strip, text.partition("="))
            if not key or not value or key in found:
                raise InputError(f"{option} {quote(text)}: give each once, as in {example}")
            found[key] = value
        return found

    return {
        "columns": pairs("--column", columns, "seconds=time"),
        "units": pairs("--unit", units, "seconds=ms"),
    }


def _check_model_path(out: Path, table: Path) -> None:
    """A calibration's own files are inputs too, so inside one only a model is replaced."""
    if os.path.isdir(out):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise InputError(f"{out}: a folder; name a file, such as {out / 'model.json'}")
    if out.suffix.lower() == ".csv":
        raise InputError(f"{out}: a model is JSON, and could replace a table; end it in .json")
    with suppress(OSError):
        inside = table.resolve() in out.resolve().parents
        if out.samefile(table) or (inside and b'"energy_model"' not in out.read_bytes()[:100]):
            raise InputError(f"{out}: the fit reads this file; choose another path")


def _plot(
    result: energy_model.Validation,
    loaded: energy_model.Model,
    model: Path,
    table: Path,
    folder: Path | None,
) -> list[str]:
    from gpuvec.energy.model.plots import save_plots

    # A shipped model's name has the current folder as its parent, so the package is left alone.
    stem = (folder or model.parent) / f"{model.stem}-{table.resolve().stem}"
    paths = Path(f"{stem}-predicted.png"), Path(f"{stem}-breakdown.png")
    try:
        check_folder(stem.parent)
        for path in paths:
            if is_among(path, [model, table]):
                raise InputError(f"{path}: this is an input; choose another path")
        save_plots(result, loaded.baseline_watts, paths)
    except InputError as error:
        if folder:
            raise
        # A model may be installed where its user cannot write.
        warn(f"no plots: {error} with --plots")
        return []
    return list(map(str, paths))
