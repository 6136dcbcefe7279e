"""Lets the pages that poll one thing share an answer, so that a thousand of them cost the database as much as a few.

A caller says with `Cache-Control: max-age=1` that an answer of the last second will do. Any other sees its own writes.
"""

from __future__ import annotations

import re
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from .inputs import VIEWER
from .lanes import LaneRoute

OLDEST = 1.0  # seconds
_ALLOWS_AGE = re.compile(r"\bmax-age=0*[1-9]")


class PolledRoute(LaneRoute):
    """For routes whose answer to a GET is the same for every viewer."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def sharing(request: Request) -> Response:
            if request.method != "GET" or not _ALLOWS_AGE.search(request.headers.get("cache-control", "")):
                return await handle(request)
            await VIEWER.dependency(request)
            recent: Recent = request.app.state.recent
            key, asked_at = (request.scope["path"], request.scope["query_string"]), time.monotonic()
            if (reply := recent.get(key)) is None:
                reply = await handle(request)
                if reply.status_code == 200 and not isinstance(reply, StreamingResponse):
                    recent.keep(key, reply, asked_at)
            return reply

        return sharing


class Recent:
    """Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self._replies: OrderedDict[object, tuple[float, bytes]] = OrderedDict()

    def get(self, key: object) -> Response | None:
        asked_at, body = self._replies.get(key, (-OLDEST, b""))
        return Response(body, media_type="application/json") if time.monotonic() - asked_at < OLDEST else None

    def keep(self, key: object, reply: Response, asked_at: float) -> None:
        self._replies[key] = asked_at, bytes(reply.body)
        self._replies.move_to_end(key)
        while self._replies and time.monotonic() - next(iter(self._replies.values()))[0] >= OLDEST:
            self._replies.popitem(last=False)
