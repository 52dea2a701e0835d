"""Ordinary CuPy code, to check a model on. None writes to its input, so every launch is alike."""

from collections.abc import Callable
from functools import partial
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuvec.energy.suite.microbenchmark import Card, Prepared

Work = Callable[[], object]


def _side(card: Card) -> int:
    """Of the largest matrix: a power of two, and 8,192 on an A100 or H100."""
    elements = min(card.sms << 20, card.free_bytes // 64, 1 << 26)
    return 1 << (isqrt(elements).bit_length() - 1)


def _random(cupy: Any, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Any:
    """In [-1, 1). Drawn on the host, so that cuRAND is not needed."""
    drawn = np.float64 if dtype is np.float64 else np.float32
    values = np.random.default_rng(0).random(shape, drawn)
    values *= 2
    values -= 1
    return cupy.asarray(values.astype(dtype, copy=False))


def _matmul(dtype: DTypeLike, cupy: Any, side: int) -> Work:
    side = side if dtype is np.float16 else side // 2
    a, b = _random(cupy, (side, side), dtype), _random(cupy, (side, side), dtype)
    out = cupy.empty((side, side), dtype)
    return lambda: cupy.dot(a, b, out=out)


def _fft(cupy: Any, side: int) -> Work:
    image = _random(cupy, (side // 2, side)).view(np.complex64)
    return lambda: cupy.fft.fft2(image)


def _sort(cupy: Any, side: int) -> Work:
    keys = _random(cupy, (side * side // 2,))
    return lambda: cupy.sort(keys)


def _reduction(cupy: Any, side: int) -> Work:
    values = _random(cupy, (2 * side * side,))
    return lambda: cupy.sum(values)


def _stencil(cupy: Any, side: int) -> Work:
    u = _random(cupy, (side, side))
    return lambda: (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) * np.float32(0.25)


def _softmax(cupy: Any, side: int) -> Work:
    scores = _random(cupy, (side, side))

    def work() -> object:
        weights = cupy.exp(scores - scores.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    return work


def _gather(cupy: Any, side: int) -> Work:
    values = _random(cupy, (side * side,))
    places = cupy.asarray(np.random.default_rng(0).integers(0, side * side, side * side, np.int32))
    return lambda: cupy.take(values, places)


def _transpose(cupy: Any, side: int) -> Work:
    matrix = _random(cupy, (side, side))
    return lambda: cupy.ascontiguousarray(matrix.T)


def _prepare(make: Callable[[Any, int], Work], repeats: int, cupy: Any, card: Card) -> Prepared:
    work = make(cupy, _side(card))

    def launch() -> None:
        for _ in range(repeats):
            work()

    work()  # compiles, plans and fills the memory pool
    return Prepared(launch, {})


# One sweep of memory is too short for a launch, hence the repeats.
WORKLOADS: dict[str, Callable[[Any, Card], Prepared]] = {
    "matmul_fp16": partial(_prepare, partial(_matmul, np.float16), 1),
    "matmul_fp32": partial(_prepare, partial(_matmul, np.float32), 1),
    "matmul_fp64": partial(_prepare, partial(_matmul, np.float64), 1),
    "fft": partial(_prepare, _fft, 4),
    "sort": partial(_prepare, _sort, 1),
    "reduction": partial(_prepare, _reduction, 4),
    "stencil": partial(_prepare, _stencil, 1),
    "softmax": partial(_prepare, _softmax, 1),
    "gather": partial(_prepare, _gather, 1),
    "transpose": partial(_prepare, _transpose, 3),
}
