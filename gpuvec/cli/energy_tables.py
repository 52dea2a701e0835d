"""What `gpuvec energy` prints for people: models, validations and predictions."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from gpuvec.cli.terminal import numeric, print_table
from gpuvec.energy.counts import CLOCKS, TERMS, listing
from gpuvec.energy.model.clocks import ClockTerms
from gpuvec.energy.model.fitting import WORST
from gpuvec.energy.model.model import IDLE, PICO, Model
from gpuvec.energy.model.prediction import Validation
from gpuvec.runtime.deferred import pd

_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6}


def print_fit(model: Model, source: str) -> None:
    print(
        f"{model.gpu or source}: fitted to {model.training_kernels} kernels, "
        f"with {model.training_mape_percent:.2f}% mean error on them\n"
    )
    print_table(["term", "kind", *numeric("value", "95% interval"), "unit"], _coefficients(model))
    if model.clock_terms:
        _print_clocks(model.clock_terms)
    if model.measured_idle_watts:
        print(f"Idle power was measured at {_figures(model.measured_idle_watts)} W.")
    for group in model.confounded:
        print(f"The data cannot tell these apart, so trust only their sum: {', '.join(group)}.")
    if model.unexercised:
        print(f"Never exercised, so without a price: {', '.join(model.unexercised)}.")
    if free := [term for term, price in model.picojoules.items() if not price]:
        print(f"Fitted at 0, as other terms account for their energy: {', '.join(free)}.")
    if model.outliers:
        print(f"Left out, as the other kernels contradict them: {listing(model.outliers, 10)}.")
    print()
    worst = ([name, _percent(error, "+z.1f")] for name, error in model.worst_percent.items())
    print_table(["fitted worst", *numeric("error")], worst)
    if groups := model.held_out_groups_percent:
        rows = ([name, _percent(error)] for name, error in groups.items())
        print_table(["held out", *numeric("mean error")], rows)
        print(_held_out(model))


def print_model(name: str, model: Model) -> None:
    limit = f", limited to {model.power_limit_watts:g} W" if model.power_limit_watts else ""
    print(f"{name}: {model.gpu}{limit}")
    terms = f"It takes seconds, {', '.join(model.picojoules)}."
    for line in (terms, *_provenance(model), model.credit and f"{model.credit}."):
        if line:
            print(f"  {line}")


def print_validation(result: Validation, model: Model) -> None:
    rows = result.rows.to_dict("records")
    numbers = numeric("measured (W)", "predicted (W)", "error", "constant power")
    print_table(["kernel", "role", *numbers, "notes"], map(_validated, rows))
    errors = result.rows["error_percent"].dropna()
    print(
        f"Mean error on {len(errors)} of {len(rows)} kernels: {_percent(result.mape_percent)}; "
        f"constant power gives {_percent(result.baseline_mape_percent)}."
    )
    if result.workload_mape_percent is not None:
        print(
            f"On the real workloads alone: {_percent(result.workload_mape_percent)}; "
            f"constant power gives {_percent(result.workload_baseline_mape_percent)}."
        )
    if len(errors) > WORST:
        worst = errors.abs().nlargest(WORST).index
        print()
        print_table(
            ["predicted worst", *numeric("error")],
            ([_name(rows[at]), _percent(errors[at], "+z.1f")] for at in worst),
        )
    if model.fitted_on:
        print(*_provenance(model))


def print_predictions(frame: pd.DataFrame, model: Model) -> None:
    numbers = numeric("time", "energy", "power")
    rows = map(_predicted, frame.to_dict("records"))
    print_table(["kernel", *numbers, "largest parts", "notes"], rows)
    if len(frame) > 1 and frame["joules"].notna().all():
        joules, seconds = frame["joules"].sum(), frame["seconds"].sum()
        print(f"In all: {_quantity(joules, 'J')} in {_quantity(seconds, 's')}.")
    if model.fitted_on:
        print(*_provenance(model))


def _provenance(model: Model) -> list[str]:
    lines = [f"The model was fitted on {model.fitted_on}."] if model.fitted_on else []
    return lines + [_held_out(model)] * (model.held_out_mape_percent is not None)


def _held_out(model: Model) -> str:
    which = f", leaving out {model.held_out}" if model.held_out else ""
    return f"Mean error on unseen kernels: {_percent(model.held_out_mape_percent)}{which}."


def _print_clocks(terms: ClockTerms) -> None:
    tops = [f"{clock} {mhz:.0f}" for clock in CLOCKS if (mhz := getattr(terms, clock))]
    print(f"These values are at {' and '.join(tops)}, and the model scales them to other clocks.")
    if terms.rise_per_mhz:
        print(f"The voltage appears to rise from {terms.knee_mhz:.0f} MHz.")
    if terms.utilisations:
        print("The counts act as utilisations: each is worth more at a faster clock.")


def _name(row: dict[str, Any]) -> str:
    mhz = "/".join(f"{row[clock]:.0f}" for clock in CLOCKS if row.get(clock, 0) > 0)
    return f"{row['name']}{f' at {mhz} MHz' * bool(mhz)}"


def _coefficients(model: Model) -> Iterable[list[str]]:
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
    return [_name(row), row["role"] or "", *watts, *errors, _notes(row)]


def _predicted(row: dict[str, Any]) -> list[str]:
    units = {"seconds": "s", "joules": "J", "watts": "W"}
    quantities = (_quantity(row[key], unit) for key, unit in units.items())
    return [_name(row), *quantities, _largest_parts(row), _notes(row)]


def _largest_parts(row: dict[str, Any]) -> str:
    if not row["joules"] > 0:
        return ""
    parts = {key.removesuffix("_joules"): row[key] for key in row if key.endswith("_joules")}
    largest = sorted(filter(parts.__getitem__, parts), key=lambda term: -parts[term])[:3]
    return ", ".join(f"{term} {parts[term] / row['joules']:.0%}" for term in largest)


def _notes(row: dict[str, Any]) -> str:
    labels = {"flags": "flagged:", "missing": "no count of", "unpriced": "no price for"}
    labels |= {"outside": "outside the fit:"}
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
