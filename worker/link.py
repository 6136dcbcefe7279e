"""The worker's line to the API. Every call may be repeated, so an outage only means trying again."""

from __future__ import annotations

import logging
import math
import threading
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from dalsegno.errors import ApiError
from dalsegno.retrying import GaveUp as GaveUp
from dalsegno.retrying import keep_trying
from dalsegno.wire.protocol import Sender
from dalsegno.wire.transport import Transport

T = TypeVar("T")
log = logging.getLogger("dalsegno.worker")


def until_answered(
    action: Callable[[], T], give_up: threading.Event, on_outage: Callable[[str], None] = log.warning
) -> T:
    """Repeat `action` for as long as the API is unavailable. Raises GaveUp on `give_up`."""
    return keep_trying(action, _patience, lambda error: on_outage(str(error)), give_up)


def _patience(error: BaseException) -> float:
    return math.inf if isinstance(error, ApiError) and error.is_temporary else 0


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
