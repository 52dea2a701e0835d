"""`gpuvec udp-demo`: a reliable transfer between two real UDP sockets on loopback.

No simulator uses it. Both ends take turns in one thread, so a busy machine cannot make an
acknowledgement late, and a seed's counts depend only on its draws.
"""

import random
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated

import typer

from gpuvec.cli.options import Failure, read_share
from gpuvec.inputs.errors import InputError, blaming, quote
from gpuvec.inputs.schema import SEED_LIMIT, Quantity
from gpuvec.inputs.units import SIZE, show_size
from gpuvec.runtime.draws import draw

PAYLOAD, WINDOW, MOST_TRIES = 1024, 32, 200
_TIMEOUT_S = 0.002
_HEADER = struct.Struct("!IH")  # the sequence number, and which try this is
_DATA, _ACK = 0, 1


@dataclass
class Transfer:
    sent: int = 0  # data datagrams, lost ones and retries among them
    lost: int = 0
    retried: int = 0
    acks: int = 0
    acks_lost: int = 0
    duplicates: int = 0
    gave_up_on: int | None = None  # a sequence number
    pieces: dict[int, bytes] = field(default_factory=dict)  # what the receiver holds

    @property
    def received(self) -> bytes:
        return b"".join(piece for _, piece in sorted(self.pieces.items()))


def transfer(data: bytes, loss: float, seed: int) -> Transfer:
    """Selective repeat. Each datagram, in either direction, is dropped with probability `loss`."""
    with (
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver,
    ):
        for end in (sender, receiver):
            end.bind(("127.0.0.1", 0))
            end.settimeout(_TIMEOUT_S)
        sender.connect(receiver.getsockname())
        receiver.connect(sender.getsockname())
        return _exchange(sender, receiver, data, loss, seed)


def _exchange(
    sender: socket.socket, receiver: socket.socket, data: bytes, loss: float, seed: int
) -> Transfer:
    def send(end: socket.socket, kind: int, sequence: int, attempt: int, body: bytes) -> bool:
        """Whether it was lost."""
        if not (lost := bool(draw(seed, kind, sequence, attempt) < loss * 2**32)):
            end.send(_HEADER.pack(sequence, attempt) + body)
        return lost

    result, fresh = Transfer(), iter(range(-(-len(data) // PAYLOAD)))
    tries: dict[int, int] = {}  # of each datagram that awaits its acknowledgement
    while True:
        tries |= dict.fromkeys(islice(fresh, WINDOW - len(tries)), 0)
        result.gave_up_on = next((at for at, count in tries.items() if count == MOST_TRIES), None)
        if not tries or result.gave_up_on is not None:
            return result
        for sequence, attempt in tries.items():
            piece = data[sequence * PAYLOAD : (sequence + 1) * PAYLOAD]
            result.lost += send(sender, _DATA, sequence, attempt, piece)
            result.sent += 1
            result.retried += attempt > 0
            tries[sequence] += 1
        for sequence, attempt, piece in _arrivals(receiver, len(tries)):
            result.duplicates += sequence in result.pieces
            result.pieces[sequence] = piece
            result.acks_lost += send(receiver, _ACK, sequence, attempt, b"")
            result.acks += 1
        for sequence, _, _ in _arrivals(sender, len(tries)):
            tries.pop(sequence, None)


def _arrivals(end: socket.socket, most: int) -> Iterator[tuple[int, int, bytes]]:
    """Until `most` have come, or none does in time."""
    with suppress(TimeoutError):
        for _ in range(most):
            datagram = end.recv(_HEADER.size + PAYLOAD)
            sequence, attempt = _HEADER.unpack_from(datagram)
            yield sequence, attempt, datagram[_HEADER.size :]


def udp_demo(
    size: Annotated[str, typer.Option(metavar="BYTES", help="How much to send.")] = "256KiB",
    loss: Annotated[
        str, typer.Option(metavar="SHARE", help="Of datagrams to drop each way, as 0.1 or 10%.")
    ] = "10%",
    seed: Annotated[int, typer.Option(help="Chooses the bytes and the losses.")] = 1,
) -> None:
    """Send bytes over lossy UDP on loopback, with acknowledgements and retries."""
    with blaming("--size"):
        length = Quantity(SIZE, "1B", "64MiB")(size)
    if not 0 <= (share := read_share("--loss", loss)) <= 1:
        raise InputError(f"--loss {quote(loss)}: not a share from 0 to 1; write it like 0.1 or 10%")
    if not 0 <= seed < SEED_LIMIT:
        raise InputError(f"--seed {seed}: out of range; use a seed from 0 to {SEED_LIMIT - 1}")
    data = random.Random(seed).randbytes(length)
    print(f"Sending {show_size(length)} over UDP on 127.0.0.1: {100 * share:g}% loss, seed {seed}")
    result = transfer(data, share, seed)
    print(f"Data: {result.sent:,} sent, {result.lost:,} lost, {result.retried:,} retried")
    print(f"Acknowledgements: {result.acks:,} sent, {result.acks_lost:,} lost")
    if result.gave_up_on is not None:
        raise Failure(
            f"gave up, as datagram {result.gave_up_on} was not acknowledged in {MOST_TRIES} "
            "tries; lower --loss"
        )
    if result.received != data:
        raise Failure("the bytes received are not those that were sent")
    pieces = f"{len(result.pieces):,} datagrams of up to {show_size(PAYLOAD)}"
    print(f"Verified all {length:,} bytes: {pieces}, and {result.duplicates:,} duplicates")
