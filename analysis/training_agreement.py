"""Fits each GPU's constants to published step times, and judges them (docs/validation.md).

A step's time is nearly linear in the inverses of the efficiencies. So each run is simulated at the
preset's constants and with each one changed, and the fit is a bounded linear one.
"""

import argparse
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from markdown_tables import heading, row
from scipy.optimize import lsq_linear

import gpuvec
from gpuvec.runtime.devices import start_backend
from gpuvec.studies.runs import Batches

CONSTANTS = ["matmul_efficiency", "attention_efficiency", "memory_efficiency", "sharding_passes"]
MODEL = "layers hidden heads vocabulary kv_heads ffn gated experts experts_per_token"
JOB = (
    "sequence batch micro_batch tensor pipeline interleave context expert zero recompute attention"
)
# Selene's runs have neither flash attention nor sharding. These A100 runs of MosaicML's have both:
# scripts/train/benchmarking/README.md in mosaicml/llm-foundry 061f2c7, Apache-2.0.
SHARDED_A100 = """name,layers,hidden,heads,sequence,batch,micro_batch,recompute,step_s
mpt-13b,40,5120,40,2048,48,2,none,5.4321
mpt-13b,40,5120,40,8192,120,5,full,68.4473
mpt-13b,40,5120,40,32768,24,1,full,96.6845
mpt-3b,32,2560,20,2048,160,10,none,3.7886
mpt-3b,32,2560,20,8192,144,3,none,19.1604
mpt-3b,32,2560,20,32768,144,3,full,194.7015
"""
_CHANGE = 0.1


def sharded_a100() -> pd.DataFrame:
    common = {"source": "mosaic-a100", "preset": "dgx-a100", "gpus": 8, "vocabulary": 50368}
    return pd.read_csv(io.StringIO(SHARDED_A100)).assign(**common, zero=3, attention="flash")


def scenario_of(run: Any, gpu: dict[str, float] | None = None) -> Any:
    """A row of a table of runs. An empty cell leaves its key at the default."""

    def given(keys: str) -> dict[str, Any]:
        return {key: run[key] for key in keys.split() if pd.notna(run.get(key))}

    job = {"type": "training", "name": "run", "model": given(MODEL), **given(JOB)}
    topology = {"preset": run["preset"], "gpus": run["gpus"]}
    return gpuvec.load({"topology": topology, "gpu": gpu or {}, "workloads": [job]})


def as_costs(constants: Any) -> Any:
    """In which a step's time is linear."""
    return np.array([*1 / np.array(constants[:3]), constants[3] / constants[2]])


def as_constants(costs: Any) -> dict[str, float]:
    return dict(zip(CONSTANTS, [*(1 / costs[:3]).tolist(), costs[3] / costs[2]], strict=True))


class Runs:
    def __init__(self) -> None:
        self._batches = Batches(usual=1)

    def step_s(self, run: Any, gpu: dict[str, float] | None = None) -> float:
        """Under ECMP, the default, with seed 1."""
        [results] = self._batches.run([scenario_of(run, gpu)], [np.ones(1, np.uint32)])
        return float(results.rows["job_run_step_us"].iloc[0]) / 1e6

    def linear(self, run: Any) -> Any:
        """The time with no costs, and its slope in each, as shares of the published time."""
        gpu = scenario_of(run).spec.gpu
        costs, time = as_costs([getattr(gpu, key) for key in CONSTANTS]), self.step_s(run)
        changed = [self.step_s(run, as_constants(x)) for x in costs * (1 + _CHANGE * np.eye(4))]
        slopes = (np.array(changed) - time) / (_CHANGE * costs)
        return np.append(time - slopes @ costs, slopes) / run["step_s"]


def fit(linear: Any) -> dict[str, float]:
    """The least squares of relative errors, with no efficiency above 1."""
    return as_constants(lsq_linear(linear[:, 1:], 1 - linear[:, 0], ([1, 1, 1, 0], np.inf)).x)


def show_errors(runs: pd.DataFrame, columns: dict[str, str]) -> None:
    heading("Source", "Runs", *(f"{name}: mean, worst" for name in columns.values()), "Bias")
    for source, own in [*runs.groupby("source", sort=False), ("All", runs)]:
        errors = (own[column].abs() for column in columns)
        both = (f"{x.mean():.1%}, {x.max():.1%}" for x in errors)
        row(str(source), str(len(own)), *both, f"{own['error'].mean():+z.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, metavar="runs.csv", help="the runs to fit on")
    parser.add_argument(
        "--others", type=Path, help="runs that are only predicted, in the same form"
    )
    args, simulated = parser.parse_args(), Runs()
    start_backend()
    warnings.simplefilter("ignore", gpuvec.InputWarning)
    published = pd.read_csv(args.runs)
    runs = pd.concat([published, sharded_a100()], ignore_index=True)
    runs["error"] = [simulated.step_s(run) / run["step_s"] - 1 for _, run in runs.iterrows()]
    linear = np.array([simulated.linear(run) for _, run in runs.iterrows()])

    heading("Preset", "Runs", *(f"`{name}`" for name in CONSTANTS))
    for preset, own in runs.groupby("preset"):
        row(f"`{preset}`", str(len(own)), *(f"{x:.3g}" for x in fit(linear[own.index]).values()))
        for _, unseen in own.groupby("name"):
            gpu = fit(linear[own.index.difference(unseen.index)])
            for index, run in unseen.iterrows():
                runs.loc[index, "left_out"] = simulated.step_s(run, gpu) / run["step_s"] - 1

    heading("Model", "GPUs", "Sequence", "Recomputed", "Published, s", "Error", "Model left out")
    for run in runs[: len(published)].itertuples():
        about = run.name, f"{run.gpus} {run.preset[4:].upper()}", f"{run.sequence:,}", run.recompute
        row(*about, f"{run.step_s:.4g}", f"{run.error:+z.1%}", f"{run.left_out:+z.1%}")
    columns = {"error": "The presets", "left_out": "Model left out"}
    show_errors(runs[: len(published)], columns)
    show_errors(runs[len(published) :], columns)
    if args.others:
        others = pd.read_csv(args.others)
        others = others[~others["step_s"].isin(runs["step_s"])].copy()
        others["error"] = [simulated.step_s(x) / x["step_s"] - 1 for _, x in others.iterrows()]
        show_errors(others, {"error": "The presets"})


if __name__ == "__main__":
    main()
