"""Users' files, local or on S3, held to the data roots."""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from dalsegno.errors import DataError
from dalsegno.locations import is_s3, outside_roots, within
from dalsegno.store import open_store


class File(NamedTuple):
    uri: str
    size: int = -1  # until it has been looked up
    stamp: str = ""

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.uri)[1].lower()


class Files:
    def __init__(self, roots: Sequence[str] | None, cache_dir: Path, cache_gb: float) -> None:
        self.roots = roots
        self.cache_dir = cache_dir
        self._downloads = DownloadCache(cache_dir / "downloads", int(cache_gb * 1e9))

    def allow(self, uri: str) -> str:
        if not within(uri, self.roots):
            raise DataError(outside_roots(uri, self.roots))
        return uri

    def stat(self, uri: str) -> File:
        """Raises FileNotFoundError unless `uri` is a file."""
        stored = open_store(self.allow(uri)).stat("")
        return File(uri, stored.size, stored.stamp)

    def is_file(self, uri: str) -> bool:
        return open_store(self.allow(uri)).exists("")

    def below(self, folder: str, suffixes: Collection[str] | None = None) -> Iterator[tuple[str, File]]:
        """Relative name and file, for all that is not hidden below `folder`, in any letter case."""
        store = open_store(self.allow(folder))
        for stored in store.list():
            file = File(f"{store.url}/{stored.key}", stored.size, stored.stamp)
            hidden = any(part.startswith(".") or part == "__MACOSX" for part in stored.key.split("/"))
            if not hidden and (suffixes is None or file.suffix in suffixes):
                self.allow(file.uri)  # it may be a link
                yield stored.key, file

    def local(self, file: File) -> Path:
        """A path to open straight away: a download may be evicted once others have taken its place."""
        if is_s3(file.uri):
            return self._downloads.fetch(file if file.size >= 0 else self.stat(file.uri))
        return Path(self.allow(file.uri))


class DownloadCache:
    """Copies of S3 objects, shared by all the jobs on a node. The least recently used go first."""

    def __init__(self, folder: Path, bound: int) -> None:
        self.folder, self.bound = folder, bound

    def fetch(self, file: File) -> Path:
        name = hashlib.sha256(f"{file.uri}\0{file.stamp}".encode()).hexdigest()
        path = self.folder / "objects" / f"{name}{file.suffix}"
        with suppress(FileNotFoundError):
            os.utime(path)
            return path
        if file.size > self.bound:
            raise DataError(f"'{file.uri}' is larger than the node's whole cache; raise DALSEGNO_CACHE_GB")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / f"{name[:2]}.lock"):  # so that ranks do not all download the same shard
            if not path.exists():
                self._make_room(file.size)
                open_store(file.uri).download("", path)
        return path

    def _make_room(self, size: int) -> None:
        """A running total spares each download a scan of the folder."""
        tally = self.folder / "bytes"
        with FileLock(self.folder / "bytes.lock"):
            total = int(tally.read_text() or self.bound) if tally.exists() else 0
            if total + size > self.bound:
                kept = sorted(open_store(str(self.folder / "objects")).list(), key=lambda copy: int(copy.stamp))
                total = sum(copy.size for copy in kept)
                for copy in kept:
                    if total + size > 0.8 * self.bound and not copy.key.startswith("."):  # not one in flight
                        (self.folder / "objects" / copy.key).unlink(missing_ok=True)
                        total -= copy.size
            tally.write_text(str(total + size))
