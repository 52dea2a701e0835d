"""A run as server-sent events.

A stream has no queue. It compares what it has sent with what the run has now, so a slow reader
skips states, and never holds up the run or makes the server keep more.
"""

import asyncio
from collections.abc import AsyncIterator
from itertools import count

from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from gpuvec.dashboard.session import Session
from gpuvec.results.recording import Json, compact

MOST_STREAMS = 32
_POLL_SECONDS = 0.05
_POLLS_A_HEARTBEAT = 200


class Events:
    """The route, as an ASGI app, so that it sees each stream end."""

    def __init__(self, session: Session) -> None:
        self._session, self._open = session, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._open >= MOST_STREAMS:
            refusal = {"error": f"{MOST_STREAMS} streams are open already; close one"}
            return await JSONResponse(refusal, 429)(scope, receive, send)
        self._open += 1
        try:
            await StreamingResponse(self._stream(), media_type="text/event-stream")(
                scope, receive, send
            )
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
                for variant, tape in enumerate(run.tapes):
                    before, frames = sent.get(variant, []), tape.frames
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
