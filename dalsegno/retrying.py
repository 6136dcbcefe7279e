"""How workers and ranks wait out a fault that outlasts the retries of a single request."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, wait_exponential, wait_random

T = TypeVar("T")
# Up to 2 s, and spread, so that the nodes of a cluster do not all come back in the same instant.
WAIT = wait_exponential(multiplier=0.1, max=1.5) + wait_random(0, 0.5)


class GaveUp(Exception):
    """What was being tried is no longer wanted."""


def keep_trying(
    action: Callable[[], T],
    patience: Callable[[BaseException], float],
    on_fault: Callable[[BaseException], object],
    give_up: threading.Event | None = None,
) -> T:
    """Repeat `action` until a fault has lasted for the seconds that `patience` gives it, and then raise that fault.

    Faults that get the same patience count as one, and `on_fault` hears of the first. Raises GaveUp on `give_up`.
    """
    since: dict[float, float] = {}

    def is_worth_repeating(error: BaseException) -> bool:
        if not (seconds := patience(error)):
            return False
        if seconds not in since:
            since[seconds] = time.monotonic()
            on_fault(error)
        return time.monotonic() - since[seconds] < seconds

    def sleep(seconds: float) -> None:
        if (give_up or threading.Event()).wait(seconds):
            raise GaveUp

    return Retrying(retry=retry_if_exception(is_worth_repeating), wait=WAIT, sleep=sleep)(action)
