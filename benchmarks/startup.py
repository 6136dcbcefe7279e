"""The API against MLflow's server: from the command to the first answer out of the database, and memory at rest."""

from __future__ import annotations

import statistics
import time

from .results import report, seconds
from .services import Server, side_by_side

REPEATS, REST = 3, 2  # the second in seconds


def restart(server: Server) -> tuple[float, float]:
    """On tables that exist, with its files in the page cache."""
    server.stop()
    took = seconds(server.start)
    time.sleep(REST)
    return took, server.mebibytes()


def main() -> None:
    for kind, ours, theirs in side_by_side():
        rounds = [(*restart(ours), *restart(theirs)) for _ in range(REPEATS)]
        start, memory, their_start, their_memory = map(statistics.median, zip(*rounds, strict=True))
        report(f"start, {kind}", start, their_start, unit="s", against="MLflow", at_least=3, inverse=True)
        report(f"idle memory, {kind}", memory, their_memory, unit="MiB", against="MLflow", at_least=3, inverse=True)


if __name__ == "__main__":
    main()
