"""A fitted model, and its file."""

import json
import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpuvec.energy.counts import TERMS
from gpuvec.energy.model.clocks import ClockTerms
from gpuvec.inputs.arguments import check_types
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import data_folder, read_text, shipped_models, write_whole
from gpuvec.inputs.schema import Number, Section, Whole, validate

KIND, FORMAT_VERSION = "energy_model", 2
IDLE = "idle"  # what the term for time is called, beside the counted ones
PICO = 1e-12
_FILE_LIMIT = 2**20

Amount = Annotated[Number, Field(ge=0, le=1e150)]
Percent = Annotated[Number, Field(ge=-100, le=1e150)]
Interval = tuple[Amount, Amount]


class Model(Section):
    """Joules are `idle_watts` times seconds, plus each term's count times its `picojoules`."""

    gpu: str | None = None
    idle_watts: Amount
    picojoules: dict[str, Amount]
    # 95% intervals. One is absent where the data gives none.
    idle_interval_watts: Interval | None = None
    intervals_picojoules: dict[str, Interval] = Field(default_factory=dict)
    measured_idle_watts: Amount | None = None
    baseline_watts: Amount | None = None  # the best constant power
    confounded: list[list[str]] = Field(default_factory=list)  # groups it cannot tell apart
    unexercised: list[str] = Field(default_factory=list)  # counted 0 throughout, so with no price
    peak_per_second: dict[str, Amount] = Field(default_factory=dict)  # in training
    # What Nsight Compute counts each term by. A table's own columns have none.
    counters: dict[str, dict[str, Number]] = Field(default_factory=dict)
    training_kernels: Whole | None = None
    training_mape_percent: Amount | None = None
    # The keys from here on came with version 2.
    worst_percent: dict[str, Percent] = Field(default_factory=dict)  # errors in training, by kernel
    outliers: list[str] = Field(default_factory=list)  # kernels that were left out as bad
    held_out_mape_percent: Amount | None = None  # on measurements that the fit never saw
    held_out: str | None = None  # which those were, in words
    held_out_groups_percent: dict[str, Amount] = Field(default_factory=dict)  # the worst first
    sm_mhz: Interval | None = None  # the lowest and highest in training
    memory_mhz: Interval | None = None
    clock_terms: ClockTerms | None = None
    precision: str | None = None
    peak_watts: Amount | None = None  # in training
    power_limit_watts: Amount | None = None
    fitted_on: str | None = None  # in words
    credit: str | None = None

    def save(self, path: str | Path) -> None:
        check_types(path=path)
        keys = list(Model.model_fields)
        later = set(keys[keys.index("worst_percent") :])
        # A model of version 1 stays one, so that the release which made it still reads it.
        new = later & self.model_dump(exclude_defaults=True).keys()
        content = {"kind": KIND, "version": FORMAT_VERSION if new else 1}
        content |= self.model_dump(exclude=later - new)
        with write_whole(Path(path)) as file:
            print(json.dumps(content, indent=2), file=file)


def shipped_file(name: str) -> Path:
    return data_folder("energy") / "models" / f"{name}.json"


def _model_file(name_or_path: str | Path) -> Path:
    """A shipped model's name gives its file, unless a file of that very name is at hand."""
    name = os.fspath(name_or_path).lower()
    if name in shipped_models() and not Path(name_or_path).is_file():
        return shipped_file(name)
    return Path(name_or_path)


def load_model(path: str | Path) -> Model:
    """Read a shipped model by its name, or what `Model.save` or `gpuvec energy fit` wrote."""
    check_types(path=path)
    path, remedy = _model_file(path), "`gpuvec energy fit` writes one"
    if (not path.suffix or path.stem in shipped_models()) and not os.path.lexists(path):
        raise InputError(
            f"{path}: no such file or shipped model; give a MODEL.json, or one of "
            f"{', '.join(shipped_models())}"
        )
    text = read_text(path, _FILE_LIMIT)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a model, as it is not JSON ({error}); {remedy}") from None
    if not isinstance(content, dict) or content.pop("kind", None) != KIND:
        raise InputError(f"{path}: not an energy model; {remedy}")
    # Before the keys are checked: a later format may well have new ones.
    if str(version := content.pop("version", None)) not in ("1", str(FORMAT_VERSION)):
        raise InputError(
            f"{path}: its format version is {quote(version)}, and this gpuvec reads "
            f"1 to {FORMAT_VERSION}; upgrade gpuvec, or fit the model again"
        )
    model = validate(Model, content, Document(path.stem, str(path), path.parent, content, "file"))
    if IDLE in model.picojoules:
        raise InputError(f"{path}: picojoules: '{IDLE}' is kept for idle power; rename that term")
    for term, counters in model.counters.items():
        if term not in TERMS or counters != TERMS[term].counters:
            raise InputError(
                f"{path}: this gpuvec does not count {quote(term)} as the model does; "
                "fit it again from its calibration"
            )
    return model
