"""A request to stop only sets a flag. The ranks act on it together, between two steps."""

from __future__ import annotations

import signal
from collections.abc import Callable
from pathlib import Path

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


def listen_for_stop(request: Path | None = None) -> Callable[[], bool]:
    """A check for one of the stop signals, or for the file `request`."""
    received: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: received.append(number))
    return lambda: bool(received) or (request is not None and request.exists())
