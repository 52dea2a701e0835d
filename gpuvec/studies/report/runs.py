"""The runs that a report is about, and reading them from a sweep's folder."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.inputs.units import read_quantity
from gpuvec.results.columns import Columns
from gpuvec.results.intervals import one_run
from gpuvec.results.remarks import Concern, Remark, remarks_on
from gpuvec.runtime.deferred import pd
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.commands import Origin
from gpuvec.studies.report.words import as_text
from gpuvec.studies.simulators import SIMULATORS


@dataclass(frozen=True, eq=False)
class Variant:
    """One point of a report, with its runs in the order of their seeds. It may have none."""

    point: int
    settings: dict[str, str]  # its value of each varied key
    label: str
    span: slice  # of its runs, among the rows of all
    seeds: NDArray[np.int64]
    digests: NDArray[Any]
    unfinished: NDArray[np.bool_]
    remarks: list[Remark]

    @cached_property
    def alike(self) -> bool:
        """Whether its seeds all gave the same run, and so are one observation."""
        return one_run(self.digests)

    def has_seeds_of(self, other: Variant) -> bool:
        return np.array_equal(self.seeds, other.seeds)

    def paired_with(self, other: Variant) -> Sequence[slice | NDArray[np.intp]]:
        """Where the seeds that both have are, among its runs and among the other's."""
        if self.has_seeds_of(other):
            return slice(None), slice(None)
        return np.intersect1d(self.seeds, other.seeds, True, return_indices=True)[1:]


@dataclass(frozen=True)
class Runs:
    """The rows of some variants, whichever input they came from."""

    name: str
    kind: str
    points: Sequence[dict[str, Any]]  # each variant's values, all with the same keys
    rows: pd.DataFrame  # `point`, `seed`, `status`, `digest` and metrics, by point and then seed
    inputs: Sequence[Path]  # which the report may not replace
    problems: Sequence[str]
    facts: Sequence[str]  # about where the rows came from
    origin: Callable[[int], Origin]  # what to type for a point
    replay_note: str  # what that may lack
    carried: Mapping[int, Sequence[Remark]]  # by point: the remarks that were stored with the rows
    scenarios: Mapping[int, Scenario]  # by point, where they are known
    complete: bool = True
    pinned: bool = False  # whether all that a replay reads is known to be as it was

    @property
    def columns(self) -> Columns:
        return SIMULATORS[self.kind].COLUMNS

    @cached_property
    def varied(self) -> dict[str, list[str]]:
        """Each key that has several values, with them in their first order."""
        values = {
            key: list(dict.fromkeys(as_text(point[key]) for point in self.points))
            for key in self.points[0]
        }
        return {key: own for key, own in values.items() if len(own) > 1}

    @cached_property
    def short_keys(self) -> dict[str, str]:
        """The last word of each path, unless two share it."""
        ends = {key: (re.findall(r"[^.]*[^.\d][.\d]*$", key) or [key])[0] for key in self.varied}
        return {k: end if [*ends.values()].count(end) == 1 else k for k, end in ends.items()}

    def describe(self, settings: dict[str, str]) -> str:
        return ", ".join(
            value if key in ("scenario", "router") else f"{self.short_keys[key]}={value}"
            for key, value in settings.items()
        )

    @cached_property
    def variants(self) -> list[Variant]:
        return list(map(self._variant, range(len(self.points))))

    @cached_property
    def alike(self) -> bool:
        """Whether each variant gave one run over and over."""
        return all(own.alike for own in self.variants if len(own.seeds))

    def _variant(self, point: int) -> Variant:
        settings = {key: as_text(self.points[point][key]) for key in self.varied}
        label = self.describe(settings) or self.name
        rows = self.rows.iloc[span := slice(*self.rows["point"].searchsorted([point, point + 1]))]
        with np.errstate(all="ignore"):
            found = remarks_on(SIMULATORS[self.kind], self.scenarios.get(point), rows)
        carried = self.carried.get(point, ())
        # The report has words of its own for runs that were cut short.
        said = {Concern.CUT_SHORT, *(remark.kind for remark in carried)}
        remarks = [*carried, *(remark for remark in found if remark.kind not in said)]
        seeds, digests, statuses = (rows[key].to_numpy() for key in ("seed", "digest", "status"))
        return Variant(point, settings, label, span, seeds, digests, statuses != "ok", remarks)

    def replay_command(self, variant: Variant, place: int) -> str:
        """The command for one of its runs. If that may lack something, it checks the digest."""
        seed, digest = int(variant.seeds[place]), variant.digests[place]
        checked = not self.pinned and re.fullmatch("[0-9a-f]{16}", str(digest))
        return self.origin(variant.point).replay(seed) + f" --digest {digest}" * bool(checked)

    def choose_baseline(self, wishes: Sequence[str]) -> int:
        """The first variant with rows that has each KEY=VALUE or VALUE."""
        chosen = [variant.point for variant in self.variants if len(variant.seeds)]
        for wish in wishes:
            # A label may be pasted whole, but a list's commas are its own.
            for part in [wish] if self._having(wish) else re.split(r",(?![^\[]*\])", wish):
                if not (having := self._having(part.strip())):
                    raise InputError(f"--baseline {quote(part.strip())}: {self._remedy(part)}")
                chosen = [point for point in chosen if point in having]
        if not chosen:
            raise InputError(
                f"--baseline {quote(', '.join(wishes))}: no variant with rows has all of these "
                "values; name one value for each key"
            )
        return chosen[0]

    def _having(self, wish: str) -> set[int]:
        name, _, typed = (part.strip() for part in wish.partition("="))
        wanted = [(key, wish) for key in self.points[0]]
        wanted += [
            (key, typed) for key in self.points[0] if name in (key, self.short_keys.get(key))
        ]
        return {
            at
            for at, point in enumerate(self.points)
            if any(_same(as_text(point[key]), value) for key, value in wanted)
        }

    def _remedy(self, wish: str) -> str:
        choices = [f"{key}={value}" for key, own in self.varied.items() for value in own[:12]]
        remedy = suggest(wish, choices) if choices else "there is only one, so leave it out"
        return f"no variant has this value; {remedy}"


def _same(value: str, typed: str) -> bool:
    return value == typed or (read_quantity(value) or value) == read_quantity(typed)


def just_run(variants: Sequence[Scenario], tables: Sequence[pd.DataFrame]) -> Runs:
    """The rows of each variant, in the order of their seeds."""
    rows = pd.concat([own.assign(point=at) for at, own in enumerate(tables)], ignore_index=True)
    keys = dict.fromkeys(key for own in variants for key in own.keys)
    return Runs(
        name=as_text(variants[0].name),
        kind=variants[0].kind,
        points=[{key: own.keys.get(key) for key in keys} for own in variants],
        rows=rows,
        inputs=(),
        problems=(),
        facts=(),
        origin=lambda point: Origin.of(variants[point]),
        replay_note="",
        carried={},
        scenarios=dict(enumerate(variants)),
    )


def read_sweep(path: Path, metrics: Collection[str] = ()) -> Runs:
    """Where only a later release's rows have one of the `metrics`, the others are left out."""
    from gpuvec.studies.sweeps.stored import open_sweep

    stored = open_sweep(path)
    manifest, (rows, problems) = stored.manifest, stored.read(metrics)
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
    return Runs(
        name=as_text(manifest.name),
        kind=manifest.kind,
        points=manifest.points,
        rows=rows.drop(columns=["scenario", *manifest.keys], errors="ignore"),
        inputs=[*stored.files, *(Path(manifest.source).parent / name for name in manifest.inputs)],
        problems=list(map(as_text, problems)),
        facts=list(map(as_text, facts)),
        origin=stored.origin,
        replay_note=as_text(stored.replay_note),
        carried=manifest.foreseen,
        scenarios=stored.scenarios,
        complete=stored.complete,
        pinned=not stored.replay_note,
    )
