"""Writes results as OMNeT++ does, in version 3 of its format: a .sca and a .vec for each run."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from gpuvec.inputs.files import write_whole
from gpuvec.pool.model.scenario import Scenario
from gpuvec.runtime.simulator import Results

NETWORK = "Campus"
_MODULES = {"clients": "client", "hosts": "host", "buses": "bus", "background": "flow"}
_NOT_SCALARS = {"scenario", "seed", "status", "digest"}


def write_results(folder: Path, scenario: Scenario, point: int | None, results: Results) -> None:
    """`point` is the scenario's number, where a config has several."""
    tables = {
        name: (table.iloc[:0], dict(iter(table.groupby("seed"))))
        for name, table in results.tables.items()
    }
    stem = re.sub(r"[^\w.-]", "_", scenario.name) + ("" if point is None else f"-{point}")
    for repetition, row in enumerate(results.rows.to_dict("records")):
        own = {
            name: by_seed.get(row["seed"], empty).drop(columns=["seed", *scenario.keys])
            for name, (empty, by_seed) in tables.items()
        }
        number = (point or 0) * len(results.rows) + repetition
        header = list(_header(scenario, row, number, repetition))
        totals = {k: v for k, v in row.items() if k not in {*_NOT_SCALARS, *scenario.keys}}
        for suffix, lines in (("sca", _scalars(totals, own)), ("vec", _vectors(own["series"]))):
            with write_whole(folder / f"{stem}-#{repetition}.{suffix}") as file:
                file.writelines([*header, *lines])


def _line(*tokens: Any) -> str:
    return " ".join(map(_token, tokens)) + "\n"


def _token(value: Any) -> str:
    text = repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)
    if text and not re.search(r'[\s"\\]', text):
        return text
    return '"' + re.sub(r"\s", " ", re.sub(r'["\\]', r"\\\g<0>", text)) + '"'


def _header(
    scenario: Scenario, row: Mapping[str, Any], number: int, repetition: int
) -> Iterator[str]:
    variables = ", ".join(f"${key}={value}" for key, value in scenario.keys.items())
    attributes = {
        "configname": scenario.name,
        "experiment": scenario.name,
        "iterationvars": variables,
        "measurement": variables,
        "network": NETWORK,
        "repetition": repetition,
        "replication": f"#{repetition}",
        "runnumber": number,
        "seedset": row["seed"],
        "status": row["status"],
    }
    yield _line("version", 3)
    yield _line("run", f"{scenario.name}-{number}-{row['seed']}-{row['digest']}")
    yield from (_line("attr", *pair) for pair in attributes.items())
    yield from (_line("itervar", *pair) for pair in scenario.keys.items())
    yield _line("config", "network", NETWORK)
    yield _line("config", "seed-set", row["seed"])
    yield "\n"


def _scalars(totals: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    modules = {NETWORK: totals, f"{NETWORK}.scheduler": tables["scheduler"].to_dict("records")[0]}
    for name, module in _MODULES.items():
        for row in tables[name].to_dict("records"):
            index = row.pop(module)
            modules[f"{NETWORK}.{module}[{index}]"] = row
    if len(tables["buses"]):
        router = {name: int(tables["router"][name].sum()) for name in ("frames", "bytes")}
        for source, target, frames, size in tables["router"].itertuples(index=False):
            router |= {f"frames_{source}_to_{target}": frames, f"bytes_{source}_to_{target}": size}
        modules[f"{NETWORK}.router"] = router
    for module, values in modules.items():
        yield from (_line("scalar", module, *pair) for pair in values.items())

    bins = tables["histograms"].groupby(["module", "name"])
    for module, name, count, mean, stddev, least, most in tables["statistics"].to_numpy():
        squares = count * mean**2 + (0 if math.isnan(stddev) else (count - 1) * stddev**2)
        fields = {"count": count, "mean": mean, "stddev": stddev, "min": least, "max": most}
        yield _line("statistic", f"{NETWORK}.{module}", f"{name}:histogram")
        for pair in (fields | {"sum": count * mean, "sqrsum": squares}).items():
            yield _line("field", *pair)
        yield _line("attr", "unit", "s")
        # A bin ends where the next begins. The first is the underflow, and the last the overflow.
        own = bins.get_group((module, name))
        counts = dict.fromkeys([-math.inf, *own["high"]], 0) | dict(
            zip(own["low"], own["count"], strict=True)
        )
        yield from (_line("bin", *pair) for pair in sorted(counts.items()))


def _vectors(series: pd.DataFrame) -> Iterator[str]:
    for number, ((module, name), points) in enumerate(series.groupby(["module", "name"])):
        yield _line("vector", number, f"{NETWORK}.{module}", f"{name}:vector", "TV")
        if name in ("gpu_utilization", "queue_length", "hosts_known"):
            yield _line("attr", "interpolationmode", "sample-hold")
        for time, value in zip(points["time_s"], points["value"], strict=True):
            yield f"{number}\t{time:.6f}\t{_token(value)}\n"
