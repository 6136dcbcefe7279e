"""Where a rank's news goes."""

from __future__ import annotations

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dalsegno.wire.journal import Record, SampleFile, Workspace

LARGEST_SHOWN = 32 << 20  # bytes of a sample that goes to trackers


class Shown(NamedTuple):
    """A sample for the trackers. It is held in memory, since the worker removes its file as soon as that is stored."""

    about: SampleFile
    content: bytes | None  # None if it is too large

    @classmethod
    def read(cls, folder: Path, about: SampleFile) -> Shown:
        path = folder / about.name
        return cls(about, path.read_bytes() if path.stat().st_size <= LARGEST_SHOWN else None)


class Reporter(ABC):
    @abstractmethod
    def write(self, record: Record) -> None:
        """May be called from any thread."""

    def pulse(self) -> None:  # noqa: B027 - only a supervised rank has anyone to reassure
        """Show that this rank is making progress."""

    def show(self, step: int, samples: Iterable[Shown]) -> None:  # noqa: B027 - only rank 0 has trackers
        """Hand samples to the spec's trackers."""

    def is_backlogged(self) -> bool:
        """Whether so many checkpoints await publishing that another would only fill the disk."""
        return False


class Journal(Reporter):
    """Appends to local files, which the worker ships. So training never waits on the network."""

    def __init__(self, workspace: Workspace, rank: int) -> None:
        self._workspace = workspace
        self._file = workspace.journal(rank).open("ab", buffering=0)
        self._lock = threading.Lock()
        self._pulse, self._pulsed = workspace.pulse(rank), 0.0
        self._pulse.write_text(str(os.getpid()))

    def write(self, record: Record) -> None:
        line = record.model_dump_json().encode() + b"\n"
        with self._lock:
            while line:  # a full disk first cuts a write short, and refuses only the next
                line = line[self._file.write(line) :]

    def pulse(self) -> None:
        if (now := time.monotonic()) - self._pulsed > 0.1:
            self._pulsed = now
            os.utime(self._pulse)

    def is_backlogged(self) -> bool:
        return len(list(self._workspace.checkpoints.glob("step-*"))) >= 2
