"""What a fabric's `energy` section means for its GPUs."""

from gpuvec.energy.draw import Draw, read_draw
from gpuvec.fabric.model import keys
from gpuvec.inputs.document import Document


def powered(spec: keys.Fabric, document: Document) -> tuple[keys.Fabric, Draw | None]:
    """The keys as that section leaves them, and what a GPU draws."""
    return spec, read_draw(spec.energy, document)
