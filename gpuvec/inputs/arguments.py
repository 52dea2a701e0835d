"""The types of the public functions' arguments. A name has the same type in all of them."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gpuvec.inputs.errors import InputError, quote


class WrongType(InputError, TypeError):
    pass


def wrong_type(name: str, value: object, wanted: str) -> WrongType:
    return WrongType(f"{name}: {quote(value)} has the wrong type; give {wanted}")


def is_whole(value: Any) -> bool:
    """NumPy's and JAX's integers are too."""
    try:
        operator.index(value)
    except TypeError:
        return False
    return not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not _is_text(value) and getattr(value, "ndim", 0) == 0


def _is_a(kind: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


def _is_list(value: Any) -> bool:
    scalar = isinstance(value, str | bytes) or getattr(value, "shape", None) == ()
    return isinstance(value, Iterable) and not scalar


def _is_by_path(value: Any) -> bool:
    return hasattr(value, "items") and all(_is_text(path) for path, _ in value.items())


_is_text, _is_path = _is_a(str), _is_a(str | os.PathLike)
_is_source = _is_a(str | os.PathLike | Mapping)
_TEXT, _WHOLE = (_is_text, "a string"), (is_whole, "a whole number")
_NUMBER, _PATH = (_is_number, "a number"), (_is_path, "a path")
_TYPES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "name_or_path": (_is_source, "a name, a path or a dict"),
    "scenario": (
        lambda value: _is_source(value) or hasattr(value, "document"),
        "a name, a path, a dict, or what gpuvec.load gives",
    ),
    "overrides": (_is_by_path, 'a dict by dotted path, like {"topology.buffer": "1MiB"}'),
    "grid": (_is_by_path, 'a dict of lists, like {"topology.buffer": ["64KiB", "1MiB"]}'),
    "params": (_is_by_path, 'a dict of ranges, like {"routing.hysteresis": "0..0.9"}'),
    "vary": (_is_by_path, 'a dict of one range, like {"hosts.0.count": "1..64"}'),
    "paths": (lambda value: _is_text(value) or _is_list(value), "a dotted path, or several"),
    "seeds": (lambda value: is_whole(value) or _is_list(value), "a whole number, or a list"),
    "cluster": (
        lambda value: _is_text(value) or hasattr(value, "close"),
        "an address, or Dask's cluster or client",
    ),
    "gpus": (_is_a(int | Iterable), "an index or a UUID, or a list of them"),
    **dict.fromkeys(["config", "metric", "minimize", "maximize", "gradient", "until"], _TEXT),
    **dict.fromkeys(["seed", "steps", "fresh_seeds", "cores"], _WHOLE),
    **dict.fromkeys(["tail", "miss", "spread", "interval"], _NUMBER),
    **dict.fromkeys(["out", "plot", "perfetto", "events", "source", "path", "table"], _PATH),
    "model": (_is_path, "a name, a path, or a Model"),
    "columns": (_is_by_path, 'a dict by field or term, like {"seconds": "time"}'),
    "units": (_is_by_path, 'a dict by field or term, like {"seconds": "ms"}'),
    "counts": (_is_list, "a list of columns' names"),
    "group": (_is_text, "a column's name"),
}


def check_types(**arguments: Any) -> None:
    for name, value in arguments.items():
        fits, wanted = _TYPES[name]
        if not fits(value):
            raise wrong_type(name, value, wanted)


def check_seed_count(seeds: Any) -> None:
    """Where a list of seeds will not do."""
    if not (seeds is None or is_whole(seeds)):
        raise wrong_type("seeds", seeds, "a whole number of seeds, and not a list")


def check_options(**arguments: Any) -> None:
    """Arguments that may also be None."""
    check_types(**{name: value for name, value in arguments.items() if value is not None})
