"""An order-independent 64-bit digest of events: two 32-bit sums of their hashes."""

from typing import Any

from numpy.typing import NDArray

from gpuvec.runtime.draws import Bits, mix, wrap


def event_hash(
    time: Bits, kind: Bits, subject: Bits, place: Bits, value: Bits
) -> tuple[Bits, Bits]:
    """What one event adds, modulo 2**32, to the high and to the low half of a digest."""
    when = mix(time + kind * 0x3C6EF373)
    high = mix(when + subject * 0x2545F491 + place * 0x5851F42D + value * 0x14057B7F)
    low = mix((when ^ wrap(value * 0x4F6CDD1D)) + subject * 0x61C88647 + place * 0x1B873593)
    return high, low


def hexdigests(halves: NDArray[Any]) -> list[str]:
    """The 16 hexadecimal digits of each digest, from halves [seed, 2]."""
    return halves.astype(">u4").tobytes().hex(" ", 8).split()
