"""Has `should_stop` turn true at the same call on every rank, though no rank waits for another."""

from __future__ import annotations

from typing import Protocol


class SharedValues(Protocol):
    """As torch's stores have it."""

    def compare_set(self, key: str, expected: str, desired: str, /) -> bytes: ...


class StopAgreement:
    """The first rank to reach a call decides it for all.

    They share one value: the last call that was answered no, followed by `!` once all later ones are answered yes.
    """

    def __init__(self, shared: SharedValues) -> None:
        self.calls = 0
        self._shared, self._known = shared, ""

    def ask(self, is_wanted: bool) -> bool:
        """A rank that lags may find its call decided. Its wish then holds from the first call that is not."""
        self.calls += 1
        while not self._known.endswith("!") and (is_wanted or self.calls > self._last_no):
            proposal = f"{self._last_no}!" if is_wanted else str(self.calls)
            self._known = self._shared.compare_set("should_stop", self._known, proposal).decode()
        return self.calls > self._last_no

    @property
    def _last_no(self) -> int:
        return int(self._known.rstrip("!") or 0)
