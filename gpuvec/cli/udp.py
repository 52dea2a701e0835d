"""`gpuvec udp-demo`."""

import random
import sys
from contextlib import suppress
from typing import Annotated

import typer

from gpuvec.cli.options import FAILED
from gpuvec.cli.udp_transfer import MOST_TRIES, PAYLOAD, transfer
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.inputs.units import parse_size, show_size

_LARGEST = 64 * 2**20


def udp_demo(
    size: Annotated[str, typer.Option(metavar="BYTES", help="How much to send.")] = "256KiB",
    loss: Annotated[
        str, typer.Option(metavar="SHARE", help="Of datagrams to drop each way, as 0.1 or 10%.")
    ] = "10%",
    seed: Annotated[int, typer.Option(help="Chooses the bytes and the losses.")] = 1,
) -> None:
    """Send bytes over lossy UDP on loopback, with acknowledgements and retries."""
    length, share = _size(size), _share(loss)
    if not 0 <= seed < SEED_LIMIT:
        raise InputError(f"--seed {seed}: out of range; use a seed from 0 to {SEED_LIMIT - 1}")
    data = random.Random(seed).randbytes(length)
    print(f"Sending {show_size(length)} over UDP on 127.0.0.1: {100 * share:g}% loss, seed {seed}")
    result = transfer(data, share, seed)
    print(f"Data: {result.sent:,} sent, {result.lost:,} lost, {result.retried:,} retried")
    print(f"Acknowledgements: {result.acks:,} sent, {result.acks_lost:,} lost")
    if result.gave_up_on is not None:
        problem = (
            f"gave up, as datagram {result.gave_up_on} was not acknowledged in {MOST_TRIES} "
            "tries; lower --loss"
        )
    elif result.received != data:
        problem = "the bytes received are not those that were sent"
    else:
        pieces = f"{len(result.pieces):,} datagrams of up to {show_size(PAYLOAD)}"
        print(f"Verified all {length:,} bytes: {pieces}, and {result.duplicates:,} duplicates")
        return
    print(f"error: {problem}", file=sys.stderr)
    raise typer.Exit(FAILED)


def _size(text: str) -> int:
    try:
        size = parse_size(text)
    except ValueError as error:
        raise InputError(f"--size: {error}") from None
    if not 1 <= size <= _LARGEST:
        raise InputError(f"--size: {quote(text)} is out of range; use 1B to {show_size(_LARGEST)}")
    return size


def _share(text: str) -> float:
    with suppress(ValueError):
        number = text.strip()
        share = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        if 0 <= share <= 1:
            return share
    raise InputError(f"--loss: {quote(text)} is not a share from 0 to 1; write it like 0.1 or 10%")
