"""What a GPU of a scenario draws: its `energy` section."""

from typing import Annotated, NamedTuple, Self

from pydantic import model_validator

from gpuvec.inputs.document import Document
from gpuvec.inputs.schema import FileName, Section, power

Milliwatts = Annotated[int, power("0", "100kW")]


class DrawKeys(Section):
    """Either the watts themselves, or a model and the counts to work them out from."""

    idle: Milliwatts | None = None
    busy: Milliwatts | None = None
    model: FileName | None = None
    counts: FileName | None = None
    kernel: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = {name for name, value in self if value is not None}
        if given not in ({"idle", "busy"}, {"model", "counts"}, {"model", "counts", "kernel"}):
            raise ValueError(
                "give 'idle' and 'busy', as in \"70W\" and \"500W\"; or else a fitted 'model' and "
                "a file of 'counts', and perhaps which 'kernel' of it"
            )
        if (self.busy or 0) < (self.idle or 0):
            raise ValueError("'busy' is below 'idle'; it is all that a busy GPU draws")
        return self


class Draw(NamedTuple):
    idle_watts: float
    busy_watts: float


def read_draw(spec: DrawKeys | None, document: Document) -> Draw | None:
    """The watts that a scenario's section stands for. A model's files are read once."""
    if spec is None:
        return None
    if spec.model is None or spec.counts is None:
        return Draw((spec.idle or 0) / 1000, (spec.busy or 0) / 1000)
    from gpuvec.energy.model import kernel_watts

    files = document.file(spec.model), document.file(spec.counts)
    return document.once("draw", spec, lambda: Draw(*kernel_watts(*files, spec.kernel)))
