"""Where either simulator's joules mean less than they seem to. docs/remarks.md lists the kinds."""

import math
import re
from collections.abc import Iterator, Sequence

from gpuvec.energy.caps import LEAST_MEASURED, MEASURED_ON
from gpuvec.energy.draw import Draw
from gpuvec.results.remarks import Concern, Remark

MEASURE = "for your own figures, measure them and give 'idle' and 'busy' in energy"
# As in `V100M32` or `tesla_t4`.
_CHIP = re.compile(r"(?<![a-z\d])(?:g?[abhlpv]\d{2,3}|[lt]4)(?!\d)")


def on_busy(draw: Draw) -> Iterator[Remark]:
    """For work of which only the time is known."""
    if card := draw.card:
        yield Remark(
            Concern.EXTRAPOLATED,
            f"a busy {card.name} is counted at {draw.busy_watts:.0f}W, as if saturated, and an "
            f"idle one at {draw.idle_watts:.0f}W, which extrapolates from {card.fitted_on}. "
            f"Serving and small jobs draw far less; {MEASURE}",
        )
    elif draw.limit_watts and draw.busy_watts > draw.limit_watts:
        yield Remark(
            Concern.CAPPED,
            f"a busy GPU is counted at {draw.busy_watts:.0f}W, above its card's limit of "
            f"{draw.limit_watts:.0f}W; check that it is for one GPU, or give energy.power_limit",
        )


def on_edition(draw: Draw, paths: tuple[str, ...] = ("energy.power_limit",)) -> Iterator[Remark]:
    """`paths` are where limits are set."""
    if not (card := draw.card) or not card.limit_watts:
        return
    if draw.most_watts < (card.usual_watts or 0):
        yield Remark(
            Concern.OTHER_CARD,
            f"a power_limit of {draw.most_watts:.0f}W stands for another edition of the "
            f"{card.usual_watts:.0f}W card, so it scales the power down and slows nothing; for "
            "what `nvidia-smi -pl` does, give power_cap instead",
            paths,
        )
    elif card.limit_watts != draw.limit_watts:
        yield Remark(
            Concern.EXTRAPOLATED,
            f"the energy model is of a {card.limit_watts:.0f}W card, and this one may draw "
            f"{draw.limit_watts:.0f}W, so the power of computing is scaled by their ratio, which "
            f"is only an estimate; {MEASURE}",
        )


def on_type(draw: Draw, name: str) -> Iterator[Remark]:
    """For a pool's hosts, whose type may name a chip."""
    if card := draw.card:
        own, modelled = (_CHIP.search(text.lower()) for text in (name, card.gpu))
        if own and modelled and own[0] != modelled[0]:
            yield Remark(
                Concern.OTHER_CARD,
                f"the hosts of type {name} draw what the energy model of the {card.gpu} says; "
                "give that type an 'energy' of its own, in hosts or gpu_types",
            )
        elif "pcie" in card.gpu.lower() and card.limit_watts == draw.limit_watts:
            yield Remark(
                Concern.BEST_CASE,
                f"{card.name} is counted as a {draw.most_watts:.0f}W PCIe card, and a server's SXM "
                "card draws more; for one of those, give its power_limit in energy",
            )


def on_caps(loads: Sequence[tuple[Draw, float]], paths: tuple[str, ...]) -> Iterator[Remark]:
    """From each draw with the watts that some work demands of it, and where the caps are set."""
    slowed = [draw for draw, watts in loads if draw.throttled(watts).slowdown > 1]
    if paths and loads and not slowed:
        text = "the power_cap never acts, as no GPU would draw that much; lower it, or drop the key"
        # Not about `paths`: the card's whole power is a true answer to how much is needed.
        yield Remark(Concern.UNUSED, text)
    if not slowed:
        return
    yield Remark(
        Concern.EXTRAPOLATED,
        f"what a power_cap does is scaled from training jobs on {MEASURED_ON}, and even there "
        "is 20% off below half of the limit; try the cap that you choose on a card of your own",
    )
    for draw in slowed:
        if (draw.cap_watts or 0) < (least := math.ceil(LEAST_MEASURED * draw.most_watts - 1e-9)):
            yield Remark(
                Concern.UNMEASURED,
                "no cap was measured below a third of a card's limit, where the curve is a guess "
                f"and a card may not hold it; use a power_cap of {least}W or more",
                paths,
            )
    if any(draw.host_watts is None for draw in slowed):
        yield Remark(
            Concern.BEST_CASE,
            "a power_cap keeps servers running for longer, and their own draw is not counted, so "
            "it seems to save more than it would; give energy.host",
        )
