"""Runs each route in its lane, and gives up on those whose caller has hung up."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, TypeVar

from anyio import from_thread
from fastapi import Request, Response
from fastapi.routing import APIRoute

from .. import capacity
from ..capacity import Lane, LaneName
from ..db.database import parse_json
from ..errors import Abandoned

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
T = TypeVar("T")
# What a worker has sent is worth taking in however long it waited, and even if the worker has given up on it.
_ALWAYS_SERVED: tuple[LaneName, ...] = ("heartbeats", "workers")
_request: ContextVar[Request] = ContextVar("request")


def lane(name: LaneName) -> Callable[[Endpoint], Endpoint]:
    """Put a route in another lane than that of users."""

    def mark(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["lane"] = name
        return endpoint

    return mark


class _QuickRequest(Request):
    async def json(self) -> Any:
        return parse_json(await self.body())  # three times as quick on numbers


class LaneRoute(APIRoute):
    """FastAPI would run all routes in one pool of threads, and queue them without bound."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint if inspect.iscoroutinefunction(endpoint) else _in_lane(endpoint), **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def remembering(request: Request) -> Response:
            _request.set(request := _QuickRequest(request.scope, request.receive))
            return await handle(request)

        return remembering


def _in_lane(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(endpoint)
    async def served(**arguments: Any) -> Any:
        return await serve(getattr(endpoint, "lane", "users"), partial(endpoint, **arguments))

    return served


def _lane_and_caller(name: LaneName) -> tuple[Lane, str]:
    request = _request.get()
    caller = getattr(request.state, "caller", None)
    return request.app.state.service.lanes[name], caller.name if caller else ""


async def serve(name: LaneName, work: Callable[[], T]) -> T:
    """Do part of the present request's work in a thread of a lane."""
    own, caller = _lane_and_caller(name)
    if name in _ALWAYS_SERVED:
        return await own.run(work)
    async with own.turn(caller, patience=capacity.PATIENCE):
        if _request.get().method == "GET":  # a change that was asked for is made, whoever waits to hear of it
            await _stop_if_abandoned()
        return await own.in_thread(work)


def piece_by_piece(name: LaneName, pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    """The body of a reply. It holds a thread only while a piece is made, and none while the caller reads."""
    own, caller = _lane_and_caller(name)

    async def body() -> AsyncIterator[bytes]:
        while (piece := await own.run(partial(next, pieces, None), caller)) is not None:
            yield piece

    return body()


async def _stop_if_abandoned() -> None:
    if await _request.get().is_disconnected():
        raise Abandoned("the caller has hung up")


def stop_if_abandoned() -> None:
    """For a route's thread to call during long work."""
    from_thread.run(_stop_if_abandoned)
