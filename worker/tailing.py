"""Reads the lines that are added to a file, in bounded memory."""

from __future__ import annotations

from pathlib import Path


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
                self._offset += len(line)
                if not self._is_in_long_line:
                    found.append(line.rstrip(b"\r\n") + (b" [cut]" if is_cut and not is_whole else b""))
                    budget -= len(line) + 100  # about what a record costs to send
                self._is_in_long_line = not is_whole
        return found
