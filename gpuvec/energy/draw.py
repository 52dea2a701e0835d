"""What a GPU of a scenario draws: its `energy` section. See docs/energy-simulation.md."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from gpuvec.energy.caps import CURVE
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.inputs.files import shipped_models
from gpuvec.inputs.schema import FileName, Number, Section, power

Milliwatts = Annotated[int, power("0", "100kW")]
Limit = Annotated[int, power("1W", "100kW")]

TERMS = ("tensor_flops", "gemm_bytes", "other_bytes")  # by which a model can price a training job
_INHERITED = ("power_cap", "host", "pue")  # one by one, where the GPU's own keys go together
_SOURCES = (
    "give 'idle' and 'busy', as in \"70W\" and \"500W\"; or a 'card', such as \"h100\"; or a "
    "fitted 'model' and a file of 'counts', and perhaps which 'kernel' of it"
)


class DrawKeys(Section):
    """The watts themselves, or a model to work them out from; and what a GPU's server adds."""

    idle: Milliwatts | None = None
    busy: Milliwatts | None = None
    card: str | None = None
    model: FileName | None = None
    counts: FileName | None = None
    kernel: str | None = None
    power_limit: Limit | None = None
    power_cap: Limit | None = None
    host: Milliwatts | None = None
    pue: Annotated[Number, Field(ge=1, le=10)] | None = None

    @property
    def has_gpu(self) -> bool:
        return any(value is not None and key not in _INHERITED for key, value in self)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = {key for key, value in self if value is not None}
        for pair in ({"card", "model"}, {"busy", "counts"}):
            if pair <= given:
                raise ValueError("'{}' and '{}' say the same; remove one".format(*sorted(pair)))
        whole = given & {"card", "model"} or given >= {"idle", "busy"}
        if (self.has_gpu and not whole) or (self.kernel is not None and self.counts is None):
            raise ValueError(_SOURCES)
        if self.busy is not None and self.busy < (self.idle or 0):
            raise ValueError("'busy' is below 'idle'; it is all that a busy GPU draws")
        return self


class Card(NamedTuple):
    """What a simulation keeps of a model from which it derives a busy GPU's power."""

    name: str  # as the scenario has it
    gpu: str
    fitted_on: str
    limit_watts: float | None  # of the card that was measured; the rest are scaled from that
    usual_watts: float | None  # the limit, had the scenario given no `power_limit`
    static_watts: float
    joules: tuple[float, ...]  # for one of each of TERMS, or none if it has other terms


class Throttled(NamedTuple):
    slowdown: float
    watts: float


class Draw(NamedTuple):
    idle_watts: float
    busy_watts: float  # with no cap
    limit_watts: float | None = None
    cap_watts: float | None = None
    host_watts: float | None = None  # of a server, besides its GPUs
    pue: float = 1.0
    card: Card | None = None  # None where the scenario states what a busy GPU draws

    @property
    def most_watts(self) -> float:
        """The card's limit. A stated power is taken as it is, even above that."""
        return max(self.limit_watts or 0, self.busy_watts)

    def demand(self, rates: tuple[float, ...]) -> float:
        """The watts of computing so many of each of TERMS a second, if the card had no limit."""
        if self.card is None or not self.card.joules:
            return self.busy_watts
        prices = zip(rates, self.card.joules, strict=True)
        return self.card.static_watts + sum(rate * price for rate, price in prices)

    def throttled(self, watts: float) -> Throttled:
        """Work that demands so much, under the cap. Its own time already allows for the limit."""
        watts = min(watts, most := self.most_watts)
        if self.cap_watts is None or self.cap_watts >= most or not watts:
            return Throttled(1.0, watts)
        slowdown, share = CURVE.at(self.cap_watts / most, watts / most)
        return Throttled(float(slowdown), max(float(share) * most, self.idle_watts))


class Rated(NamedTuple):
    """A GPU that a scenario names elsewhere."""

    name: str
    limit_watts: float

    def is_of(self, gpu: str) -> bool:
        return self.name.lower() in gpu.lower()


def read_draw(
    sections: Mapping[str, DrawKeys | None], document: Document, rated: Rated | None = None
) -> Draw | None:
    """What the sections at these paths stand for. The first to give a key decides."""
    if not (given := {path: keys for path, keys in sections.items() if keys is not None}):
        return None
    path = next((path for path, keys in given.items() if keys.has_gpu), None)
    if path is None:
        problem = "it does not say what a GPU draws"
        raise InputError(f"{document.source}: {next(iter(given))}: {problem}; {_SOURCES}")
    keys, where = given[path], f"{document.source}: {path}"
    own = keys.model_dump(exclude=set(_INHERITED)), rated
    draw = document.once("draw", own, lambda: _of_gpu(keys, document, rated, where))
    cap, host, pue = (
        next((x for each in given.values() if (x := getattr(each, key)) is not None), None)
        for key in _INHERITED
    )
    if cap is not None and cap / 1000 <= draw.idle_watts:
        path = next(path for path, each in given.items() if each.power_cap is not None)
        raise InputError(
            f"{document.source}: {path}.power_cap: {cap / 1000:g}W is not above the "
            f"{draw.idle_watts:.4g}W of an idle GPU; raise it, as it is all that one GPU may draw"
        )
    return draw._replace(cap_watts=_watts(cap), host_watts=_watts(host), pue=pue or 1.0)


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000


def _of_gpu(keys: DrawKeys, document: Document, rated: Rated | None, where: str) -> Draw:
    idle, busy, limit = map(_watts, (keys.idle, keys.busy, keys.power_limit))
    if keys.card is None and keys.model is None:
        return Draw(idle or 0, busy or 0, limit or (rated.limit_watts if rated else None))
    from gpuvec.energy.model import kernel_watts
    from gpuvec.energy.model.model import PICO, load_model

    name, shipped = keys.model or str(keys.card).strip().lower(), shipped_models()
    if keys.model is None and name not in shipped:
        raise InputError(
            f"{where}.card: no model of {quote(keys.card)} is shipped; {suggest(name, shipped)}"
        )
    is_file = keys.model and (document.file(name).is_file() or name.lower() not in shipped)
    model = load_model(source := document.file(name) if is_file else name)
    usual = rated.limit_watts if rated and rated.is_of(model.gpu or "") else model.power_limit_watts
    limit, card = limit or usual, None
    if keys.counts is not None:
        busy = kernel_watts(source, document.file(keys.counts), keys.kernel)[1]
    elif busy is None:
        if not (limit and model.picojoules.keys() <= model.peak_per_second.keys()):
            raise InputError(
                f"{where}.model: it does not show what a busy GPU draws; add a file of 'counts', "
                + ("or 'busy'" if limit else "'busy', or the card's 'power_limit'")
            )
        # An edition of the chip with a higher limit spends it on clocks and voltage.
        scale = limit / (model.power_limit_watts or limit)
        prices = {term: scale * price * PICO for term, price in model.picojoules.items()}
        at_peak = sum(model.peak_per_second[term] * price for term, price in prices.items())
        busy = min(scale * model.idle_watts + at_peak, limit)
        card = Card(
            name,
            model.gpu or name,
            model.fitted_on or "the kernels that the model was fitted to",
            model.power_limit_watts,
            usual,
            scale * model.idle_watts,
            tuple(map(prices.__getitem__, TERMS)) if prices.keys() == set(TERMS) else (),
        )
    idle = model.idle_watts if idle is None else idle
    if busy < idle:
        raise InputError(
            f"{where}: a busy GPU would draw {busy:.4g}W, and an idle one {idle:.4g}W; give a "
            "lower 'idle', or a higher 'busy' or 'power_limit'"
        )
    return Draw(idle, busy, limit, card=card)
