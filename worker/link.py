"""The worker's line to the API. Every call may be repeated, so an outage only means trying again."""

from __future__ import annotations

import logging
import threading
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from dalsegno.errors import ApiError
from dalsegno.protocol import Sender
from dalsegno.store import StoreUnavailable
from dalsegno.transport import Transport

T = TypeVar("T")
log = logging.getLogger("dalsegno.worker")


class GaveUp(Exception):
    """What was being tried is no longer wanted."""


def patiently(action: Callable[[], T], give_up: threading.Event, on_outage: Callable[[str], None] = log.warning) -> T:
    """Repeat `action` for as long as the API or the store is unavailable."""
    delay = None
    while True:
        try:
            return action()
        except (ApiError, StoreUnavailable) as error:
            if isinstance(error, ApiError) and not error.is_temporary:
                raise
            if delay is None:
                on_outage(str(error))
        delay = min(2 * (delay or 0.1), 2)
        if give_up.wait(delay):
            raise GaveUp


class Link:
    def __init__(self, node: str, url: str | None, token: str | None) -> None:
        self.node = node
        self._boot = uuid.uuid4().hex
        self._transport = Transport(url, token)

    def send(self, path: str, kind: type[Sender] = Sender, timeout: float = 30, **fields: Any) -> bytes:
        body = kind(node=self.node, boot=self._boot, **fields).model_dump_json()
        headers = {"Content-Type": "application/json"}
        return self._transport.request(
            "POST", f"/worker/{path}", content=body, headers=headers, timeout=timeout
        ).content
