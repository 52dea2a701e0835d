"""`gpuvec energy`, and its commands."""

import math
import os
import signal
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuvec.cli import energy_measure
from gpuvec.cli.options import JsonLine
from gpuvec.cli.terminal import handling, numeric, print_json, print_table, progress
from gpuvec.energy import model as energy_model
from gpuvec.energy.counts import TERMS
from gpuvec.energy.model.model import IDLE, PICO
from gpuvec.energy.tables import read_table
from gpuvec.inputs.errors import InputError, MeasurementError, warn
from gpuvec.inputs.files import check_folder, is_among
from gpuvec.runtime.deferred import jax

_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6}

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL.json", help="What `fit` wrote.")]
Measured = Annotated[
    Path,
    typer.Argument(
        metavar="DIR|TABLE.csv",
        help="A calibration, or a table of name, seconds, joules or watts, and counts.",
    ),
]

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
) -> None:
    """Fit an energy model to measured kernels, and print its coefficients."""
    _check_model_path(out, table)
    measured = read_table(table)
    jax.config.update("jax_platforms", "cpu")  # even starting its GPU back end takes memory there
    model = energy_model.fit(measured, seed=seed)
    model.save(out)
    print(
        f"{model.gpu or table}: fitted to {model.training_kernels} kernels, "
        f"with {model.training_mape_percent:.2f}% mean error on them\n"
    )
    print_table(["term", "kind", *numeric("value", "95% interval"), "unit"], _coefficients(model))
    if model.measured_idle_watts:
        print(f"Idle power was measured at {_figures(model.measured_idle_watts)} W.")
    for group in model.confounded:
        print(f"The data cannot tell these apart, so trust only their sum: {', '.join(group)}.")
    if model.unexercised:
        print(f"Never exercised, so without a price: {', '.join(model.unexercised)}.")
    if free := [term for term, price in model.picojoules.items() if not price]:
        print(f"Fitted at 0, as other terms account for their energy: {', '.join(free)}.")
    print(f"Wrote {out}. Check it on other kernels with `gpuvec energy validate`.")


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
        typer.Option(metavar="DIR", help="Where the plots go. By default, beside the model."),
    ] = None,
    no_plots: Annotated[bool, typer.Option("--no-plots", help="Write no plots.")] = False,
) -> None:
    """Compare a model's predictions with measurements, and with constant power."""
    loaded = energy_model.load_model(model)
    result = energy_model.validate(loaded, read_table(table), training=training)
    paths = [] if no_plots else _plot(result, loaded, model, table, plots)
    rows = result.rows.to_dict("records")
    if as_json:
        print_json({**vars(result), "rows": rows, "plots": paths})
        return
    numbers = numeric("measured (W)", "predicted (W)", "error", "constant power")
    print_table(["kernel", "role", *numbers, "notes"], map(_validated, rows))
    checked = result.rows["error_percent"].count()
    print(
        f"Mean error on {checked} of {len(rows)} kernels: {_percent(result.mape_percent)}; "
        f"constant power gives {_percent(result.baseline_mape_percent)}."
    )
    if result.workload_mape_percent is not None:
        print(
            f"On the real workloads alone: {_percent(result.workload_mape_percent)}; "
            f"constant power gives {_percent(result.workload_baseline_mape_percent)}."
        )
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
) -> None:
    """Predict each kernel's energy from its counts."""
    frame = energy_model.predict(energy_model.load_model(model), read_table(counts))
    rows = frame.to_dict("records")
    if as_json:
        for row in rows:
            print_json(row)
        return
    numbers = numeric("time", "energy", "power")
    print_table(["kernel", *numbers, "largest parts", "notes"], map(_predicted, rows))
    if len(rows) > 1 and frame["joules"].notna().all():
        joules, seconds = frame["joules"].sum(), frame["seconds"].sum()
        print(f"In all: {_quantity(joules, 'J')} in {_quantity(seconds, 's')}.")


# Options after the program's name are the program's.
app.command(context_settings={"allow_interspersed_args": False})(energy_measure.measure)
app.command()(energy_measure.integrate)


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


def _coefficients(model: energy_model.Model) -> Iterable[list[str]]:
    def numbers(value: float, interval: tuple[float, float] | None, scale: float) -> list[str]:
        ends = " to ".join(_figures(end / scale) for end in interval) if interval else "none"
        return [_figures(value / scale), ends]

    for term, price in model.picojoules.items():
        interval = model.intervals_picojoules.get(term)
        if term in model.counters:
            unit = f"pJ per {TERMS[term].unit}"
            yield [term, TERMS[term].kind, *numbers(price, interval, 1), unit]
        else:
            prefix = _prefix((price or max(interval or (0,))) * PICO)
            unit = f"{prefix}J per count"
            yield [term, "", *numbers(price, interval, _PREFIXES[prefix] / PICO), unit]
    yield [IDLE, "", *numbers(model.idle_watts, model.idle_interval_watts, 1), "W"]


def _validated(row: dict[str, Any]) -> list[str]:
    watts = (_figures(row[f"{how}_joules"] / row["seconds"]) for how in ("measured", "predicted"))
    errors = (_percent(row[key], "+z.1f") for key in ("error_percent", "baseline_error_percent"))
    return [row["name"], row["role"] or "", *watts, *errors, _notes(row)]


def _predicted(row: dict[str, Any]) -> list[str]:
    units = {"seconds": "s", "joules": "J", "watts": "W"}
    quantities = (_quantity(row[key], unit) for key, unit in units.items())
    return [row["name"], *quantities, _largest_parts(row), _notes(row)]


def _largest_parts(row: dict[str, Any]) -> str:
    if not row["joules"] > 0:
        return ""
    parts = {key.removesuffix("_joules"): row[key] for key in row if key.endswith("_joules")}
    largest = sorted(filter(parts.__getitem__, parts), key=lambda term: -parts[term])[:3]
    return ", ".join(f"{term} {parts[term] / row['joules']:.0%}" for term in largest)


def _notes(row: dict[str, Any]) -> str:
    labels = {"flags": "flagged:", "missing": "no count of", "unpriced": "no price for"}
    notes = []
    for key, label in labels.items():
        if items := row.get(key):
            many = key == "missing" and len(items) > 3
            notes.append(f"{label} {f'{len(items)} terms' if many else ', '.join(items)}")
    return "; ".join(notes)


def _figures(value: float) -> str:
    """Four significant figures."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:#.4g}" if value else "0"


def _prefix(value: float) -> str:
    return next((prefix for prefix, size in reversed(_PREFIXES.items()) if size <= value), "p")


def _quantity(value: float, unit: str) -> str:
    prefix = _prefix(min(value, 1) if unit == "s" else value) if value else ""
    return "-" if math.isnan(value) else f"{_figures(value / _PREFIXES[prefix])} {prefix}{unit}"


def _percent(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None or math.isnan(value) else f"{value:{form}}%"
