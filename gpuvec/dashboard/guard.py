"""Keeps the pages of other sites from using the server through the user's browser."""

from collections.abc import Set
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "object-src 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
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
