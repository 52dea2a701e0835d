"""The server: where it listens, whom it answers, and how it stops."""

import os
import re
import socket
from collections.abc import Set
from ipaddress import ip_address
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpuvec.inputs.errors import InputError, quote, warn

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:/\s]*)):)?(?P<port>[0-9]{1,5})")
_STALLED_MS = 30_000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; object-src 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def parse_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text.strip())
    if match is None or int(match["port"]) >= 2**16:
        raise InputError(
            f"--addr {quote(text)}: write HOST:PORT, as in 127.0.0.1:8080, with a port up to 65535"
        )
    return match["v6"] or match["host"] or "127.0.0.1", int(match["port"])


def _listen(host: str, port: int, text: str) -> socket.socket:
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
    return server


class Guard:
    """Keeps the pages of other sites from using the server through the user's browser."""

    def __init__(self, app: ASGIApp, names: Set[str]) -> None:
        self._app, self._names = app, names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        app = JSONResponse({"error": refusal}, 403) if refusal else self._app
        await app(scope, receive, with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            return "the Host header does not name this server; use localhost or its IP address"
        if scope["method"] in ("GET", "HEAD") and not scope["path"].startswith("/api/"):
            return None  # any site may link to the page
        # A program such as curl sends neither header, and a page cannot forge or omit them.
        origins = None, f"http://{host}", f"https://{host}"
        site = headers.get("sec-fetch-site", "none")
        if headers.get("origin") not in origins or site not in ("same-origin", "none"):
            return "the request comes from another site's page; use the dashboard's own, or curl"
        return None

    def _is_ours(self, host: str) -> bool:
        """Another site can point a name of its own at this address, but cannot own an address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ip_address(name))
        except ValueError:
            return False


class Server(uvicorn.Server):
    """Uvicorn at the address of `--addr`, made guarded, quiet and quick to stop."""

    def __init__(self, app: ASGIApp, address: str) -> None:
        host, port = parse_address(address)
        self.socket = _listen(host, port, address)
        bound, port, *_ = self.socket.getsockname()
        self.url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        names = {"localhost", host.lower()}  # by which a browser may call it, besides its addresses
        if not ip_address(bound).is_loopback:
            names.add(socket.gethostname().lower())
            warn(
                f"the dashboard has no login, so anyone who can reach {host} can start runs; "
                "to use it from another machine, prefer a tunnel: ssh -L 8080:localhost:8080"
            )
        config = uvicorn.Config(Guard(app, names), log_level="warning", lifespan="off", ws="none")
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn would wait for each stream of events to end, and one may never do so."""
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)
