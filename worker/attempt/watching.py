"""Decides from the ranks' journals when an attempt is over on this node, and how it went.

It reads only the local disk, so it goes on working while the API is down. torchrun's exit status is no
guide: it is 1 after a clean stop, and it comes 30 s late when one rank fails.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from dalsegno.documents import storable
from dalsegno.wire.journal import (
    Failed,
    Finished,
    Measured,
    Preparing,
    Started,
    Underway,
    Workspace,
    read_record,
    root_cause,
)
from dalsegno.wire.protocol import Launch, Outcome

from ..launch.ranks import Torchrun, launcher_log, local_ranks
from .tailing import Tail

AFTER_FAILURE, AFTER_FINISH = 3, 15  # seconds that ranks get to exit by themselves
FULL_DISK = 1 << 20  # bytes free
LOG_TAIL = 4000  # bytes


def disk_full(folder: Path) -> Failed | None:
    """A rank cannot report this, since its journal is on that disk."""
    if shutil.disk_usage(folder).free > FULL_DISK:
        return None
    return Failed(cause="fatal", message="the node's disk is full; free some space and resume the run")


class Watch:
    def __init__(self, launch: Launch, workspace: Workspace, torchrun: Torchrun, on_news: Callable[[], None]) -> None:
        """`on_news` is called for each record but those that come all the time."""
        self.has_started, self._on_news = False, on_news
        self._launch, self._workspace, self._torchrun = launch, workspace, torchrun
        self._journals = {rank: Tail(workspace.journal(rank)) for rank in local_ranks(launch)}
        self._ends: dict[int, Finished | Failed] = {}
        self._finding: Failed | None = None  # what no rank could report itself
        self._is_underway = False
        self._pulse, self._pulsed_at = 0, time.monotonic()
        self._deadline: float | None = None
        # As the API last said. Ranks here may be waiting for a node that renders or prepares, which is no stall.
        self.has_peers, self.peers_idle_seconds = launch.nodes > 1, 0.0

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._pulsed_at

    def is_over(self) -> bool:
        # Processes are looked at before journals, so whatever a dead one wrote is in by the time it is judged.
        status = self._torchrun.status()
        dead = [rank for rank in self._journals if self._torchrun.has_died(rank)]
        self._read_journals()
        silent = [rank for rank in self._journals if rank not in self._ends]
        if status is not None and silent and (not 0 <= status <= 128 or not dead):
            # This replaces any finding about the ranks, since the keeper kills them when torchrun dies.
            self._finding = _crash(f"torchrun ended with status {status}", launcher_log(self._workspace))
        elif not self._finding and (killed := [rank for rank in silent if rank in dead]):
            advice = "if the system did that for lack of memory, lower train.micro_batch_size"
            self._finding = _crash(f"rank {killed[0]} was killed ({advice})", self._workspace.log(killed[0]), killed[0])
        if self._failures():
            self._end_within(AFTER_FAILURE)
        elif not silent:
            self._end_within(AFTER_FINISH)
        elif self._has_stalled():
            return True
        return status is not None or (self._deadline is not None and time.monotonic() > self._deadline)

    def outcome(self, otherwise: Outcome) -> Outcome:
        """Once the processes are gone. `otherwise` applies if they were ended before they had an outcome."""
        self._read_journals()
        finished = [end.complete for end in self._ends.values() if isinstance(end, Finished)]
        if len(finished) == len(self._journals):
            return Outcome(kind="complete" if all(finished) else "stopped")
        if failures := self._failures():
            failure = root_cause(failures)
            return Outcome(
                kind="failed",
                failure=failure if failure.cause == "fatal" else disk_full(self._workspace.root) or failure,
            )
        return otherwise

    def _failures(self) -> list[Failed]:
        return [end for end in (self._finding, *self._ends.values()) if isinstance(end, Failed)]

    def _read_journals(self) -> None:
        for rank, journal in self._journals.items():
            while lines := journal.lines():
                for record in map(read_record, lines):
                    self.has_started |= isinstance(record, Started)
                    self._is_underway |= isinstance(record, Underway)
                    if isinstance(record, Finished | Failed):
                        self._ends[rank] = record
                    if not isinstance(record, Measured | Preparing):
                        self._on_news()

    def _end_within(self, seconds: float) -> None:
        self._deadline = self._deadline or time.monotonic() + seconds

    def _has_stalled(self) -> bool:
        pulses = (self._workspace.pulse(rank) for rank in self._journals)
        pulse = max((path.stat().st_mtime_ns for path in pulses if path.exists()), default=0)
        if pulse != self._pulse:
            self._pulse, self._pulsed_at = pulse, time.monotonic()
        option = "stall_seconds" if self._is_underway else "start_seconds"
        allowed = getattr(self._launch, option)
        if self.idle_seconds <= allowed or (self.has_peers and self.peers_idle_seconds <= allowed):
            return False
        message = f"stalled: no progress for {allowed:g} s (resources.{option}); the ranks' stacks are in the log"
        self._finding = Failed(cause="crash", message=message)
        self._torchrun.dump_stacks()
        return True


def _crash(message: str, log: Path, rank: int | None = None) -> Failed:
    """With the end of a log in place of a traceback."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL))
        ending = storable(file.read(LOG_TAIL).decode(errors="replace"))
    return Failed(cause="crash", message=message, traceback=ending or None, rank=rank)
