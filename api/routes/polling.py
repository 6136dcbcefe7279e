"""Lets the pages that poll one thing share an answer, so that a thousand of them cost the database as much as a few.

A caller says with `Cache-Control: max-age=1` that an answer of the last second will do. Any other sees its own writes.
"""

from __future__ import annotations

import asyncio
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from .inputs import VIEWER
from .lanes import LaneRoute
from .replies import JSON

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
            key = request.scope["path"], request.scope["query_string"]
            return await request.app.state.recent.answer(key, partial(handle, request))

        return sharing


class Recent:
    """Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self._bodies: OrderedDict[object, tuple[float, bytes]] = OrderedDict()  # the oldest first
        self._under_way: dict[object, asyncio.Event] = {}

    async def answer(self, key: object, ask: Callable[[], Awaitable[Response]]) -> Response:
        """Those who come while it is being made wait for it. Or else, once the API is behind, all would ask."""
        if under_way := self._under_way.get(key):
            await under_way.wait()
        while self._bodies and time.monotonic() - next(iter(self._bodies.values()))[0] >= OLDEST:
            self._bodies.popitem(last=False)
        if key in self._bodies:
            return Response(self._bodies[key][1], media_type=JSON)
        if key in self._under_way:  # the one that was waited for has failed, or was too large to keep
            return await ask()
        self._under_way[key] = asyncio.Event()
        try:
            reply = await ask()
            if reply.status_code == 200 and not isinstance(reply, StreamingResponse):
                self._bodies[key] = time.monotonic(), bytes(reply.body)
            return reply
        finally:
            self._under_way.pop(key).set()
