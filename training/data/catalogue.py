"""What has been prepared, in parts of many entries each, in a folder or on S3.

A part is `NAME.arrays`, the entries' arrays end to end, and `NAME.lines.gz`, a key and a summary for each entry.
The lines are written last and neither file is ever changed, so any number of processes can add parts at once,
and a kill loses only the part that was being filled.
"""

from __future__ import annotations

import gzip
import io
import json
import math
import os
import threading
import time
import uuid
import zlib
from array import array
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dalsegno.storage.store import StoreUnavailable, open_store

from .arrays import read_array
from .files import File, Files
from .packed import Packed

LINES, ARRAYS = ".lines.gz", ".arrays"
PART_BYTES, PART_ENTRIES = 64 << 20, 50_000
# Each part is filled for twice as long as the one before: a short job loses little, and a long one has few parts.
FIRST_SECONDS, LONGEST_SECONDS = 1.0, 120.0
READERS = 8


@dataclass(eq=False)
class CataloguePart:
    name: str
    arrays: File | bytearray  # in memory until it is written
    lines: list[bytes] = field(default_factory=list)  # until then
    is_gone: bool = False


class CatalogueRecord(NamedTuple):
    """One entry of a part."""

    part: CataloguePart
    line: bytes

    def summary(self) -> Any:
        return json.loads(self.line.decode())[0]

    def array(self, files: Files, name: str, rows: slice) -> np.ndarray:
        """Raises Unreadable if the part has been deleted."""
        offset, dtype, shape = json.loads(self.line.decode())[1][name]
        if isinstance(place := self.part.arrays, File):
            with files.open_own(place) as stream:
                return read_array(stream, dtype, shape, [rows], offset)
        content = place[offset : offset + np.dtype(dtype).itemsize * math.prod(shape)]
        return read_array(io.BytesIO(content), dtype, shape, [rows])


class _Written:
    """The records of the parts that are written, in some tens of bytes each. Of two with one key, the first counts."""

    def __init__(self) -> None:
        self._parts: list[CataloguePart] = []
        self._lines = Packed[tuple[int, bytes]](block=32)  # each with the number of its part
        self._keys = array("Q")  # how that of each line begins
        self._order, self._sorted = np.zeros(0, int), np.zeros(0, np.uint64)  # the lines by those, and those in order

    def add(self, part: CataloguePart, lines: Iterable[bytes]) -> None:
        for line in lines:
            self._lines.append((len(self._parts), line))
            self._keys.append(int(line[:16], 16))
        self._parts.append(part)

    def get(self, key: bytes) -> CatalogueRecord | None:
        if len(self._order) < len(self._keys):
            self._order = (keys := np.array(self._keys)).argsort(kind="stable")
            self._sorted = keys[self._order]
        wanted = np.uint64(int(key[:16], 16))
        first, last = self._sorted.searchsorted(wanted), self._sorted.searchsorted(wanted, "right")
        for number, line in (self._lines[place] for place in self._order[first:last]):
            own, _, record = line.partition(b" ")
            if own == key and not self._parts[number].is_gone:
                return CatalogueRecord(self._parts[number], record)
        return None


class Catalogue:
    """Several threads may use it at once."""

    def __init__(self, url: str) -> None:
        self._store = open_store(url)
        self._written, self._unwritten = _Written(), dict[bytes, CatalogueRecord]()
        self._seen: set[str] = set()
        self._lock = threading.Lock()
        self._filling: CataloguePart | None = None
        self._due, self._seconds = 0.0, FIRST_SECONDS

    def get(self, key: bytes) -> CatalogueRecord | None:
        with self._lock:
            return self._unwritten.get(key) or self._written.get(key)

    def refresh(self) -> None:
        """Take in the parts that have been written since the last time."""
        listed = {one.key: File(self._store.uri(one.key), one.size, one.stamp) for one in self._store.list()}
        names = sorted({key.removesuffix(LINES) for key in listed if key.endswith(LINES)} - self._seen)
        with ThreadPoolExecutor(READERS, "catalogue") as threads:
            contents = threads.map(self._store.read, [name + LINES for name in names])
            for name, packed in zip(names, contents, strict=True):
                self._seen.add(name)
                self._take_in(CataloguePart(name, listed.get(name + ARRAYS, bytearray())), packed)

    def mark_used(self) -> None:
        """`dalsegno gc` goes by the age of a folder's newest object."""
        if self._seen and os.environ.get("RANK", "0") == "0":
            with suppress(StoreUnavailable, OSError):
                open_store(self._store.url, patient=False).write("used", b"")

    def _take_in(self, part: CataloguePart, packed: bytes) -> None:
        """A damaged part is passed over, so that its entries are prepared again."""
        try:
            size, *lines = gzip.decompress(packed).splitlines()
        except (OSError, EOFError, ValueError, zlib.error):
            return
        if int(size) == (part.arrays.size if isinstance(part.arrays, File) else 0):
            with self._lock:
                self._written.add(part, lines)

    def add(self, key: bytes, summary: Any, arrays: Mapping[str, np.ndarray]) -> CatalogueRecord:
        with self._lock:
            if self._filling is None:
                self._filling, self._due = (
                    CataloguePart(uuid.uuid4().hex, bytearray()),
                    time.monotonic() + self._seconds,
                )
                self._seconds = min(2 * self._seconds, LONGEST_SECONDS)
            part, layout = self._filling, {}
            assert isinstance(part.arrays, bytearray)
            for name, values in arrays.items():
                layout[name] = len(part.arrays), values.dtype.str, values.shape
                part.arrays += values.tobytes()
            record = self._unwritten[key] = CatalogueRecord(part, json.dumps([summary, layout]).encode())
            part.lines.append(key + b" " + record.line)
            is_full = len(part.arrays) >= PART_BYTES or len(part.lines) >= PART_ENTRIES
        if is_full or time.monotonic() > self._due:
            self.flush()
        return record

    def flush(self) -> None:
        with self._lock:
            part, self._filling = self._filling, None
        if part is None:
            return
        assert isinstance(part.arrays, bytearray)
        size = len(part.arrays)
        self._seen.add(part.name)
        if size:
            self._store.write(part.name + ARRAYS, bytes(part.arrays))
            part.arrays = File(self._store.uri(part.name + ARRAYS), *self._store.stat(part.name + ARRAYS)[1:])
        self._store.write(part.name + LINES, gzip.compress(b"\n".join([b"%d" % size, *part.lines]), 3))
        with self._lock:
            self._written.add(part, part.lines)
            self._unwritten = {key: record for key, record in self._unwritten.items() if record.part is not part}
        part.lines = []
