"""What a fabric's `energy` section means for its GPUs."""

from gpuvec.energy.draw import Draw, Rated, read_draw
from gpuvec.fabric.model import keys
from gpuvec.fabric.model.presets import PRESETS
from gpuvec.inputs.document import Document

# Each preset's GPU, with the most that NVIDIA lets it draw.
_RATED = {
    "dgx-a100": Rated("A100", 400),
    "dgx-h100": Rated("H100", 700),
    "gb200-nvl72": Rated("B200", 1200),
}
assert tuple(_RATED) == keys.PRESETS


class CappedGpu(keys.Gpu):
    """One under a power cap, which slows each training job by what that job would draw."""

    draw: Draw


def rated(spec: keys.Fabric) -> Rated | None:
    """The GPU that computes, if its FLOPs are those of a preset's."""
    by_flops = {keys.Gpu(**PRESETS[preset].gpu).flops: gpu for preset, gpu in _RATED.items()}
    return by_flops.get(spec.gpu.flops)


def names_gpu(spec: keys.Fabric) -> bool:
    """Whether a preset, a SimAI file or `gpu.flops` says what computes."""
    return "flops" in spec.gpu.model_fields_set


def powered(spec: keys.Fabric, document: Document) -> tuple[keys.Fabric, Draw | None]:
    """The keys as that section leaves them, and what a GPU draws."""
    if spec.energy is None:
        return spec, None
    draw = read_draw({"energy": spec.energy}, document, rated(spec) if names_gpu(spec) else None)
    if draw and draw.cap_watts:
        gpu = CappedGpu.model_construct(spec.gpu.model_fields_set, **dict(spec.gpu), draw=draw)
        spec = spec.model_copy(update={"gpu": gpu})
    return spec, draw
