"""Counted random numbers: a hash of (seed, purpose, entity, index).

Each function takes Python integers, or uint32 arrays of NumPy or JAX, and gives the same bits for
all three. Nothing is streamed, so by design a draw depends on no batch, padding or device.
"""

from collections.abc import Callable
from functools import cache
from math import log1p
from typing import Any, TypeAlias

Bits: TypeAlias = Any  # a Python int, or a uint32 array

LOG_BITS, STEP_BITS = 28, 10


def wrap(x: Bits) -> Bits:
    """The low 32 bits. Arrays wrap by themselves."""
    return x & 0xFFFFFFFF if isinstance(x, int) else x


def mix(x: Bits) -> Bits:
    """A bijection on 32 bits, in which each input bit flips about half of the output."""
    x = wrap(x)
    x = wrap((x ^ (x >> 16)) * 0x21F0AAAD)
    x = wrap((x ^ (x >> 15)) * 0x735A2D97)
    return x ^ (x >> 15)


def draw(seed: Bits, purpose: Bits, entity: Bits, index: Bits = 0) -> Bits:
    """A uniform number below 2**32. With the rest fixed, no two entities get the same one."""
    return mix(mix(mix(mix(seed) + purpose) ^ entity) + index)


@cache
def log_table() -> tuple[int, ...]:
    """ln x from x = 1 to 2, in equal steps, with LOG_BITS binary places."""
    steps = 2**STEP_BITS
    return tuple(round(log1p(step / steps) * 2**LOG_BITS) for step in range(steps + 1))


def exponential(
    uniform: Bits,
    mean: Bits,
    bit_length: Callable[[Bits], Bits] = int.bit_length,
    look_up: Callable[[Bits], Bits] = lambda step: log_table()[step],
) -> Bits:
    """-mean ln((uniform + 1/2) / 2**32) to the nearest integer, for a draw and a mean below 2**56.

    For int64 arrays, pass their own ways to count bits and to index `log_table`.
    """
    odd = 2 * uniform + 1
    halvings = 34 - bit_length(odd)
    fraction = (odd << halvings - 1) - 2**32
    step, within = fraction >> 32 - STEP_BITS, fraction & 2 ** (32 - STEP_BITS) - 1
    below, above = look_up(step), look_up(step + 1)
    scale = halvings * log_table()[-1] - below - ((above - below) * within >> 32 - STEP_BITS)
    low = (mean & 2**LOG_BITS - 1) * scale + 2 ** (LOG_BITS - 1)
    return (mean >> LOG_BITS) * scale + (low >> LOG_BITS)
