"""An experiment from a sweep's folder."""

from pathlib import Path

from gpuvec.studies.report.experiment import Experiment
from gpuvec.studies.report.words import as_text
from gpuvec.studies.sweeps.stored import open_sweep


def from_sweep(path: Path) -> Experiment:
    stored = open_sweep(path)
    manifest, source = stored.manifest, stored.source
    rows, problems = stored.read()
    wanted = rows["seed"] < manifest.first_seed + manifest.seeds
    facts = [
        f"The rows are from the sweep {path.resolve().name}, made by gpuvec "
        f"{manifest.gpuvec_version} with version {manifest.model_version} of the {manifest.kind} "
        f"model, on {', '.join(manifest.devices) or 'an unknown device'}."
    ]
    fixed = [
        (key, value)
        for key, value in manifest.points[0].items()
        if all(point[key] == value for point in manifest.points)
    ]
    if settings := [f"{key}={as_text(value)}" for key, value in (*manifest.settings, *fixed)]:
        facts.append(f"Set in every run: {', '.join(settings)}.")
    return Experiment(
        name=as_text(manifest.name),
        kind=manifest.kind,
        points=manifest.points,
        rows=rows.drop(columns=["scenario", *manifest.keys], errors="ignore"),
        replay=lambda point, seed: as_text(stored.replay_command(point, seed)),
        inputs=[source, *(source.parent / name for name in manifest.inputs)],
        problems=list(map(as_text, problems)),
        facts=list(map(as_text, facts)),
        complete=wanted.sum() == manifest.seeds * len(manifest.points),
        scenarios=stored.scenarios,
    )
