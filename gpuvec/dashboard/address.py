"""`--addr`, turned into a listening socket."""

import os
import re
import socket
import warnings
from ipaddress import ip_address
from typing import NamedTuple

from gpuvec.inputs.errors import InputError, quote

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:/\s]*)):)?(?P<port>[0-9]{1,5})")
_STALLED_MS = 30_000


class Listener(NamedTuple):
    socket: socket.socket
    url: str
    names: frozenset[str]  # by which a browser may call the server, besides its IP addresses


def parse_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text.strip())
    if match is None or int(match["port"]) >= 2**16:
        raise InputError(
            f"--addr {quote(text)}: write HOST:PORT, as in 127.0.0.1:8080, with a port up to 65535"
        )
    return match["v6"] or match["host"] or "127.0.0.1", int(match["port"])


def listen(text: str) -> Listener:
    host, port = parse_address(text)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # the latter for a name that cannot be encoded
        code = getattr(error, "errno", None) or 0
        raise InputError(
            f"--addr {quote(text)}: cannot listen there "
            f"({os.strerror(code) if code > 0 else 'no such host'}); choose another address, or "
            "--addr :0 for any free port"
        ) from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # so that the kernel drops a client that stops reading
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_MS)
    bound, port, *_ = server.getsockname()
    names = {"localhost", host.lower()}
    if not ip_address(bound).is_loopback:
        names.add(socket.gethostname().lower())
        warnings.warn(
            f"the dashboard has no login, so anyone who can reach {host} can start runs; "
            "to use it from another machine, prefer a tunnel: ssh -L 8080:localhost:8080",
            stacklevel=1,
        )
    shown = f"[{host}]" if ":" in host else host
    return Listener(server, f"http://{shown}:{port}/", frozenset(names))
