"""The routes. docs/dashboard.md defines each."""

import asyncio
import mimetypes
import re
from collections.abc import AsyncIterator, Callable, Collection
from inspect import signature
from itertools import count
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from gpuvec.dashboard.session import Session
from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.results.recording import Json, compact

_STATIC = Path(__file__).parent / "static"
MOST_STREAMS = 32
_POLL_SECONDS = 0.05
_POLLS_A_HEARTBEAT = 200


def make_app(session: Session) -> Starlette:
    # Some systems call it plain text, and a browser then refuses it as a module.
    mimetypes.add_type("text/javascript", ".js")
    return Starlette(
        routes=[
            Route("/", lambda _: FileResponse(_STATIC / "index.html")),
            _route("GET", "/api/scenario", session.about),
            _route("GET", "/api/topology", session.topology),
            _route("GET", "/api/faults", session.faults),
            _route("POST", "/api/run", session.start_run),
            _route("GET", "/api/state", session.run_state),
            _route("GET", "/api/trace", session.trace),
            Route("/api/events", EventStream(session), methods=["GET"]),
            _route("POST", "/api/seeds", session.start_seeds),
            _route("GET", "/api/seeds", session.seeds_state),
            _route("POST", "/api/stop", session.stop),
            Mount("/static", StaticFiles(directory=_STATIC)),
        ],
        exception_handlers=dict.fromkeys([HTTPException, InputError], _refusal),
    )


def _route(method: str, path: str, answer: Callable[..., Any]) -> Route:
    """The route's parameters are those of `answer`, which gives JSON, its bytes, or None."""

    async def endpoint(request: Request) -> Response:
        if (content := answer(**_parameters(request, signature(answer).parameters))) is None:
            return Response(status_code=204)
        return _json(content, 202 if method == "POST" else 200)

    return Route(path, endpoint, methods=[method])


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    return _json({"error": str(error)}, 400)


def _parameters(request: Request, names: Collection[str]) -> dict[str, Any]:
    """Read a request's parameters. All but `router` are whole numbers."""
    values: dict[str, Any] = {}
    for name, text in request.query_params.multi_items():
        if name not in names:
            remedy = suggest(name, names) if names else "this route takes none"
            raise InputError(f"unknown parameter {quote(name)}; {remedy}")
        if name in values:
            raise InputError(f"{name} is given twice; give it once")
        if name != "router" and not re.fullmatch("[0-9]{1,20}", text):
            raise InputError(f"{name}: {quote(text)} is not a whole number; use 0 or more")
        values[name] = text if name == "router" else int(text)
    return values


def _json(content: Any, status: int) -> Response:
    """In ASCII, since a scenario's text may hold half of a surrogate pair, which UTF-8 cannot."""
    body = content if isinstance(content, bytes) else compact(content)
    return Response(body, status, media_type="application/json")


class EventStream:
    """A run as server-sent events. The route is an ASGI app, so that it sees each stream end.

    A stream has no queue. It compares what it has sent with what the run has now, so a slow reader
    skips states, and never holds up the run or makes the server keep more.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._open = session, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._open >= MOST_STREAMS:
            refusal = {"error": f"{MOST_STREAMS} streams are open already; close one"}
            return await JSONResponse(refusal, 429)(scope, receive, send)
        self._open += 1
        try:
            response = StreamingResponse(self._stream(), media_type="text/event-stream")
            await response(scope, receive, send)
        finally:
            self._open -= 1

    async def _stream(self) -> AsyncIterator[str]:
        """Of the latest run, from its beginning, or else of the first one to come."""
        run, told = self._session.run, None
        sent: dict[int, list[Json]] = {}
        for polls in count():
            if run := run or self._session.run:
                if (state := run.state()) != told:
                    yield _event("state", told := state)
                for variant, traced in enumerate(run.traces):
                    before, frames = sent.get(variant, []), traced.frames
                    kept = before is frames or frames[: len(before)] == before
                    for index in range(len(before) if kept else 0, len(frames)):
                        yield _event("frame", {"variant": variant, "index": index, **frames[index]})
                        await asyncio.sleep(0)  # or a client's leaving would go unnoticed
                    sent[variant] = frames
                if state["status"] != "running":
                    yield _event("end", state)
                    return
            if polls % _POLLS_A_HEARTBEAT == 0:
                yield ": alive\n\n"
            await asyncio.sleep(_POLL_SECONDS)


def _event(name: str, data: Json) -> str:
    return f"event: {name}\ndata: {compact(data)}\n\n"
