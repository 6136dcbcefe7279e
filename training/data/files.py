"""Users' files, local or on S3, held to the data roots."""

from __future__ import annotations

import errno
import io
import os
import posixpath
import shutil
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, NamedTuple

from dalsegno.errors import DataError
from dalsegno.journal import Assignment
from dalsegno.locations import S3, is_s3, outside_roots, parent, split_s3, within
from dalsegno.store import open_store

from .blocks import BlockCache, RemoteFile

LISTED_PER_LOOK_UP = 100  # S3 lists about this many objects in the time that it takes to look up one
FEW_LOOK_UPS = 32
_OF_THE_FILE = (errno.EACCES, errno.EPERM, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)  # and not of the node


class File(NamedTuple):
    uri: str
    size: int = -1  # until it has been looked up
    stamp: str = ""

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.uri)[1].lower()


class Unreadable(DataError):
    """One file is missing or forbidden."""


class Files:
    def __init__(
        self, roots: Sequence[str] | None, cache_dir: Path, cache_gb: float, store_url: str | None = None
    ) -> None:
        self.roots = roots
        self.cache_dir = cache_dir
        self.store_url = store_url  # where data that was prepared ahead is kept
        self._blocks = BlockCache(cache_dir / "blocks", int(cache_gb * 1e9))

    @classmethod
    def of(cls, assignment: Assignment) -> Files:
        return cls(assignment.data_roots, assignment.cache_dir, assignment.cache_gb, assignment.store_url)

    def allow(self, uri: str) -> str:
        if not within(uri, self.roots):
            raise DataError(outside_roots(uri, self.roots))
        return uri

    def stat(self, uri: str) -> File:
        """Raises Unreadable unless `uri` is a file."""
        self.allow(uri)
        if is_s3(uri):
            with suppress(FileNotFoundError):
                return File(uri, *open_store(uri).stat("")[1:])
        else:
            with _readable(uri):
                if stat.S_ISREG((status := os.stat(uri)).st_mode):  # noqa: PTH116 - a Path costs more than the call
                    return File(uri, status.st_size, str(status.st_mtime_ns))
            raise Unreadable(f"'{uri}' is not a file")
        raise Unreadable(f"'{uri}' does not exist")

    def is_file(self, uri: str) -> bool:
        return open_store(self.allow(uri)).exists("")

    def listed(self, uris: Iterable[str]) -> dict[str, File]:
        """Those of `uris` that a listing of S3 finds sooner than `stat` would, one by one."""
        by_bucket, found = defaultdict(set), {}
        for uri in filter(is_s3, uris):
            by_bucket[split_s3(uri)[0]].add(uri)
        for wanted in by_bucket.values():
            folder = S3 + posixpath.commonpath([parent(uri.removeprefix(S3)) for uri in wanted])
            if len(wanted) > FEW_LOOK_UPS and within(folder, self.roots):
                with suppress(PermissionError):  # keys may be good for reading and not for listing
                    for stored in islice(open_store(folder).list(), LISTED_PER_LOOK_UP * len(wanted)):
                        if (uri := f"{folder}/{stored.key}") in wanted:
                            found[uri] = File(uri, stored.size, stored.stamp)
        return found

    def verify(self, pinned: File) -> None:
        try:
            found = self.stat(pinned.uri)
        except Unreadable:
            raise DataError(f"'{pinned.uri}' is part of this run's data and is missing; put it back") from None
        if found != pinned:
            raise DataError(
                f"'{pinned.uri}' has changed since this run indexed it, in size or modification time; restore it "
                "or submit a new run (copies on other nodes must keep their times, as with rsync -a)"
            )

    def below(self, folder: str, suffixes: Collection[str] | None = None) -> Iterator[tuple[str, File]]:
        """Relative name and file, for all that is not hidden below `folder`, in any letter case."""
        store = open_store(self.allow(folder))
        for stored in store.list():
            file = File(f"{store.url}/{stored.key}", stored.size, stored.stamp)
            if not is_hidden(stored.key) and (suffixes is None or file.suffix in suffixes):
                self.allow(file.uri)  # it may be a link
                yield stored.key, file

    @contextmanager
    def open(self, file: File) -> Iterator[IO[bytes]]:
        """Of a file on S3, only the blocks that are read are fetched. Raises Unreadable."""
        self.allow(file.uri)
        with self.open_own(self.stat(file.uri) if file.size < 0 else file) as stream:
            yield stream

    @contextmanager
    def open_own(self, file: File) -> Iterator[IO[bytes]]:
        """For what we wrote ourselves, which lies outside the data roots."""
        if not is_s3(file.uri):
            with _readable(file.uri):
                stream = open(file.uri, "rb")  # noqa: PTH123, SIM115 - only a failure to open is the file's fault
            with stream:
                yield stream
            return
        remote = RemoteFile(self._blocks, *file)
        try:
            yield io.BufferedReader(remote, min(self._blocks.block, 1 << 15))
        finally:
            if isinstance(remote.failure, FileNotFoundError):
                raise Unreadable(f"'{file.uri}' does not exist") from None
            if remote.failure:
                raise remote.failure

    def read(self, file: File) -> bytes:
        with self.open(file) as stream:
            return stream.read()

    @contextmanager
    def path(self, file: File) -> Iterator[Path]:
        """For a reader that takes no stream. A file on S3 is copied whole, for as long as the block lasts."""
        if not is_s3(file.uri):
            yield Path(self.allow(file.uri))
            return
        with NamedTemporaryFile(suffix=file.suffix) as copy:
            with self.open(file) as stream:
                shutil.copyfileobj(stream, copy)
            copy.flush()
            yield Path(copy.name)


def is_hidden(name: str) -> bool:
    """Whether a relative path is one of those that systems and archivers leave among people's files."""
    return any((part[:1] == "." and part not in (".", "..")) or part == "__MACOSX" for part in name.split("/"))


@contextmanager
def _readable(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise Unreadable(f"'{path}' does not exist") from None
    except OSError as error:
        if error.errno not in _OF_THE_FILE:
            raise
        raise Unreadable(f"'{path}' cannot be opened: {error.strerror}") from None
