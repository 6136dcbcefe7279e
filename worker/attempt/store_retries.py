"""How long a worker waits for the store, and what ends the wait."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from dalsegno.errors import DalSegnoError
from dalsegno.retrying import GaveUp, keep_trying
from dalsegno.storage.store import Store, StoreDenied, StoreFull, StoreUnavailable, open_store

T = TypeVar("T")
# Seconds for which a store may deny access or be full. While staging, devices stand idle and nothing can be lost.
STAGING_PATIENCE, PUBLISHING_PATIENCE = 120, 1800


class StoreRetries:
    """Waits out an outage for any time. A refusal may need a person, so it is waited for only so long."""

    def __init__(
        self, patience: float, note: Callable[[str], None], interrupt: threading.Event, give_up: threading.Event
    ) -> None:
        """`interrupt` ends a transfer that is under way, and `give_up` the waiting after one has failed."""
        self._patience, self._note, self._interrupt, self._give_up = patience, note, interrupt, give_up
        self._heard_at, self._has_failed = math.inf, False

    def open(self, url: str) -> Store:
        return open_store(url, on_progress=self._on_progress)

    def __call__(self, action: Callable[[], T]) -> T:
        """Repeat an action on the store until it succeeds. Raises GaveUp."""
        self._on_progress()
        try:
            result = keep_trying(action, self._patience_with, self._tell, self._give_up)
        except (StoreDenied, StoreFull) as error:
            state = "been full" if isinstance(error, StoreFull) else "denied access"
            raise DalSegnoError(f"the store has {state} for {self._span()}; cure that and resume: {error}") from error
        finally:
            self._heard_at = math.inf
        self._has_failed = False
        return result

    @property
    def is_failing(self) -> bool:
        """Whether the latest action has failed or hangs."""
        return self._has_failed or self.silence() > 1

    def silence(self) -> float:
        """Seconds since the action that is under way last moved."""
        return max(0, time.monotonic() - self._heard_at)

    def _on_progress(self) -> None:
        if self._interrupt.is_set():
            raise GaveUp
        self._heard_at = time.monotonic()

    def _patience_with(self, error: BaseException) -> float:
        if isinstance(error, StoreDenied | StoreFull):
            return self._patience
        return math.inf if isinstance(error, StoreUnavailable) else 0

    def _tell(self, error: BaseException) -> None:
        self._has_failed = True
        bound = "" if self._patience_with(error) == math.inf else f", for up to {self._span()}"
        self._note(f"is waiting for the store{bound}: {error}")

    def _span(self) -> str:
        return f"{self._patience / 60:.3g} minutes"
