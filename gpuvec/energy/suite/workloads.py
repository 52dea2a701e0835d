"""Ordinary CuPy code, to check a model on. None writes to its input, so every launch is alike.

Nsight Compute sees kernels only, so the copy that `sort` begins with may be measured but not
counted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuvec.energy.suite.microbenchmark import Card, Prepared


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


def _matrix(cupy: Any, side: int, height: float = 1) -> list[Any]:
    return [_random(cupy, (int(height * side), side))]


def _factors(dtype: DTypeLike, cupy: Any, side: int) -> list[Any]:
    shape = (side if dtype is np.float16 else side // 2,) * 2
    return [_random(cupy, shape, dtype), _random(cupy, shape, dtype), cupy.empty(shape, dtype)]


def _values_and_places(cupy: Any, side: int) -> list[Any]:
    places = np.random.default_rng(0).integers(0, side * side, side * side, np.int32)
    return [_random(cupy, (side * side,)), cupy.asarray(places)]


def _matmul(cupy: Any, a: Any, b: Any, out: Any) -> Any:
    return cupy.dot(a, b, out=out)


def _stencil(cupy: Any, u: Any) -> Any:
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) * np.float32(0.25)


def _softmax(cupy: Any, scores: Any) -> Any:
    weights = cupy.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Workload:
    work: Callable[..., object]  # given the module `cupy`, and the arrays
    arrays: Callable[[Any, int], list[Any]] = _matrix  # given `cupy`, and the side of a matrix
    repeats: int = 1  # where one sweep of memory is too short for a launch

    def prepare(self, cupy: Any, card: Card) -> Prepared:
        arrays = self.arrays(cupy, _side(card))

        def launch() -> None:
            for _ in range(self.repeats):
                self.work(cupy, *arrays)

        self.work(cupy, *arrays)  # compiles, plans and fills the memory pool
        return Prepared(launch, {})


_HALF, _DOUBLE = partial(_matrix, height=1 / 2), partial(_matrix, height=2)
WORKLOADS = {
    "matmul_fp16": Workload(_matmul, partial(_factors, np.float16)),
    "matmul_fp32": Workload(_matmul, partial(_factors, np.float32)),
    "matmul_fp64": Workload(_matmul, partial(_factors, np.float64)),
    "fft": Workload(lambda cupy, image: cupy.fft.fft2(image.view(np.complex64)), _HALF, repeats=4),
    "sort": Workload(lambda cupy, keys: cupy.sort(keys.ravel()), _HALF),
    "reduction": Workload(lambda cupy, values: cupy.sum(values.ravel()), _DOUBLE, repeats=4),
    "stencil": Workload(_stencil),
    "softmax": Workload(_softmax),
    "gather": Workload(lambda cupy, values, places: cupy.take(values, places), _values_and_places),
    "transpose": Workload(lambda cupy, matrix: cupy.ascontiguousarray(matrix.T), repeats=3),
}
