"""Requests, and their replies as the types of `schemas`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from ..errors import ApiError
from ..wire.transport import Transport

Body = TypeVar("Body", bound=BaseModel)
LONG_SECONDS = 600  # for a request that is much work: a sweep, or an upload


def route(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='@:')}" for part in parts)


class Connection:
    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 30) -> None:
        self.transport = Transport(url, token, timeout)
        self.on_outage: Callable[[ApiError], object] | None = None  # called once for each that a wait sits out

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.transport.close()

    def _call(self, result: type[Body], method: str, path: str, **options: Any) -> Body:
        return result.model_validate_json(self.transport.request(method, path, **options).content)

    def _pages(self, item: type[Body], path: str, params: Mapping[str, Any] | None = None) -> Iterator[Body]:
        params = dict(params or {})
        while True:
            page = self.transport.request("GET", path, params=params).json()
            for warning in page.get("warnings", []) if not params.get("cursor") else []:
                warnings.warn(warning, stacklevel=2)
            yield from map(item.model_validate, page["items"])
            if page["next_cursor"] is None:
                return
            params["cursor"] = page["next_cursor"]

    def _fetch(self, path: str, target: Path, **options: Any) -> None:
        with self.transport.stream("GET", path, **options) as response, target.open("wb") as file:
            file.writelines(response.iter_bytes())
