"""Work that the API repeats in the background, and how each round of it went."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

from dalsegno import schemas
from dalsegno.documents import storable

from .db.tables import now

log = logging.getLogger("dalsegno.api")
LOGGED_EVERY = 60  # seconds, while it goes on failing


class Chore:
    """Repeats `work` in a thread of its own, so that one slow server holds up nothing else."""

    def __init__(self, name: str, work: Callable[[], object], seconds: float) -> None:
        self.health = schemas.ChoreHealth(name=name)
        self._work, self._seconds, self._logged_at = work, seconds, 0.0
        self._woken, self._stopped = threading.Event(), False
        self.thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def run_once(self) -> None:
        health = self.health
        try:
            self._work()
        except Exception as error:
            if not health.is_failing or time.monotonic() - self._logged_at > LOGGED_EVERY:
                self._logged_at = time.monotonic()
                log.exception("%s failed, and will be tried again", health.name)
            health.is_failing, health.failures, health.failed_at = True, health.failures + 1, now()
            health.error = storable(f"{type(error).__name__}: {error}")[:1000]
        else:
            if health.is_failing:
                log.info("%s works again", health.name)
            health.is_failing = False

    def _repeat(self) -> None:
        while not self._stopped:
            self._woken.clear()
            self.run_once()
            self._woken.wait(self._seconds)
