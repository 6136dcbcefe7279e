"""Reads the lines that are added to a file, in bounded memory and, for logs, at a bounded rate."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from dalsegno.wire.journal import LINE_OVERHEAD

LONGEST_LOG_LINE = 16 << 10
# Of one rank's log, in bytes with each line's overhead: at once, a second after that, and kept of a flood's end.
BURST, RATE, KEPT = 4 << 20, 10 << 10, 16 << 10
LARGEST_FLOODED_FILE = 256 << 20


class Tail:
    def __init__(self, path: Path, longest_line: int | None = None) -> None:
        self._path, self._longest, self._offset = path, longest_line, 0
        self._is_in_long_line = False

    def lines(self, budget: int = 1 << 20, *, final: bool = False) -> list[bytes]:
        """New whole lines, up to about `budget` bytes. With `final`, also a last one that has no end."""
        found: list[bytes] = []
        if not self._path.exists():
            return found
        with self._path.open("rb") as file:
            file.seek(self._offset)
            while budget > 0 and (line := file.readline(self._longest or -1)):
                is_whole, is_cut = line.endswith(b"\n"), len(line) == self._longest
                if not (is_whole or is_cut or final):
                    break
                if is_cut and not is_whole and (redrawn := line.rfind(b"\r")) > 0:  # a progress bar, and no long line
                    line, is_whole = line[: redrawn + 1], True
                    file.seek(self._offset + len(line))
                self._offset += len(line)
                if not self._is_in_long_line:
                    found.append(line.rstrip(b"\r\n") + (b" [cut]" if is_cut and not is_whole else b""))
                    budget -= len(line) + LINE_OVERHEAD
                self._is_in_long_line = not is_whole
        return found

    def rewind(self, number: int) -> None:
        """Go on with the line that has this number, counted from 0."""
        with self._path.open("rb") as file:
            self._offset, self._is_in_long_line = sum(map(len, islice(file, number))), False

    def skip(self, keep: int) -> int:
        """Pass over all but the last `keep` bytes, and say how many that was."""
        skipped = self._path.stat().st_size - keep - self._offset
        if skipped <= 0:
            return 0
        self._offset, self._is_in_long_line = self._offset + skipped, True
        if self._offset > LARGEST_FLOODED_FILE:  # its writers append, so they go on at its start
            os.truncate(self._path, 0)
            self._offset, skipped = 0, skipped + keep
        return skipped


class LogTail:
    """A log, held to a rate: a flood fills neither the database nor the disk, and its end is still seen."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._tail, self._clock = Tail(path, LONGEST_LOG_LINE), clock
        self._allowance, self._topped_up, self._dropped = float(BURST), clock(), 0

    def lines(self, budget: int, *, final: bool) -> list[str]:
        moment = self._clock()
        self._allowance, self._topped_up = min(self._allowance + (moment - self._topped_up) * RATE, BURST), moment
        if self._allowance <= 0:
            self._dropped += self._tail.skip(KEPT)
            if not final:
                return []
        raw = self._tail.lines(min(budget, max(int(self._allowance), KEPT)), final=final)
        self._allowance -= sum(len(line) + LINE_OVERHEAD for line in raw)
        dropped, self._dropped = self._dropped, 0
        notice = [f"[{dropped:,} bytes are left out: a log may grow by {RATE >> 10} KiB a second]"] if dropped else []
        # A progress bar draws over itself, and a terminal shows its last state.
        return notice + [line.rpartition(b"\r")[2].decode(errors="replace") for line in raw]
