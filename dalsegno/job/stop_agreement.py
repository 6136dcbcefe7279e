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
        self.calls += 1
        while self.calls > (last := int(self._known.rstrip("!") or 0)):
            if self._known.endswith("!"):
                return True
            proposal = f"{last}!" if is_wanted else str(self.calls)
            self._known = self._shared.compare_set("should_stop", self._known, proposal).decode()
        return False
