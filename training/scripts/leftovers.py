"""The files that a script has written in its own folder, which goes when the attempt ends."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from dalsegno.code import archives
from dalsegno.code.installed import InstalledCode
from dalsegno.job.contents import MOST_ENTRIES, is_storable

MOST_BYTES = 20 << 30
SEARCHED_BYTES = 1 << 20  # a file up to this size may be one of credentials
NAMED = 3


class Leftovers:
    def __init__(self, code: InstalledCode, secrets: Collection[str]) -> None:
        """`secrets` are the names of their variables. A file that holds one is none of these."""
        packed = {name: content for name, (content, _) in archives.read(code.archive.read_bytes()).items()}
        values = [value.encode() for name in secrets if (value := os.environ.get(name, "").strip())]
        self._folder = code.folder
        self._sizes: dict[str, int] = {}
        for path in code.folder.rglob("*"):
            name = path.relative_to(code.folder).as_posix()
            if path.is_symlink() or not path.is_file() or "/." in f"/{name}" or "__pycache__/" in name:
                continue
            size = path.stat().st_size
            if name in packed and size == len(packed[name]) and path.read_bytes() == packed[name]:
                continue
            searched = path.read_bytes() if values and size <= SEARCHED_BYTES else b""
            if is_storable(name) and not any(value in searched for value in values):
                self._sizes[name] = size
        self.names = sorted(self._sizes)

    @property
    def are_too_many(self) -> bool:
        return len(self.names) > MOST_ENTRIES or sum(self._sizes.values()) > MOST_BYTES

    def in_words(self) -> str:
        largest = sorted(self.names, key=self._sizes.__getitem__, reverse=True)
        more = f" and {len(largest) - NAMED:,} more" if len(largest) > NAMED else ""
        return f"what the script wrote in its folder ({', '.join(largest[:NAMED])}{more})"

    def copy_to(self, folder: Path, pulse: Callable[[], None]) -> None:
        for name in self.names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._folder / name, folder / name)
            pulse()
