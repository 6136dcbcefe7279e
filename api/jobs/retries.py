"""What becomes of a job when an attempt ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dalsegno.schemas import State
from dalsegno.wire.journal import Failed, root_cause
from dalsegno.wire.protocol import Outcome

FIRST_DELAY, LONGEST_DELAY = 5, 300  # seconds


class Ending(NamedTuple):
    state: State
    reason: str
    failure: Failed | None = None  # if set, it spends a retry
    delay: float = 0


def conclude(
    outcomes: Sequence[Outcome], requested: str | None, told: str | None, failures: int, max_retries: int
) -> Ending:
    """`told` is why the attempt was asked to stop, if it was; `failures` are those since the last checkpoint."""
    kinds = {outcome.kind for outcome in outcomes}
    reported = [outcome.failure for outcome in outcomes if outcome.failure]
    failure = root_cause(reported) if reported else None
    if failure and failure.cause == "peer" and "stopped" in kinds:
        failure = None  # one node left on purpose, and the others merely noticed

    if requested == "cancel":
        return Ending("cancelled", told or "cancelled")
    if kinds == {"complete"}:
        return Ending("succeeded", "finished")
    if failure and failure.cause == "fatal":
        return Ending("failed", failure.message, failure)
    if requested == "pause":
        return Ending("paused", told or "paused")
    if "damaged" in kinds:
        return Ending("queued", "its checkpoint is damaged, so it goes back to the one before")
    if failure is None:
        return Ending("queued", told or "its worker is shutting down, or it was signalled to stop")
    if failures >= max_retries:
        tries = f"{failures + 1} attempts in a row" if failures else "its only attempt"
        return Ending("failed", f"{failure.message} ({tries} failed; see resources.max_retries)", failure)
    delay = min(FIRST_DELAY * 2 ** min(failures - 1, 16), LONGEST_DELAY) if failures else 0
    when = f"in {delay} s" if delay else "now"
    return Ending("queued", f"{failure.message}; retry {failures + 1} of {max_retries} follows {when}", failure, delay)
