"""A checkpoint as one tar, made while it is sent, so that no size of model costs the API memory or disk."""

from __future__ import annotations

import hashlib
import tarfile
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import PurePosixPath

from dalsegno.storage.store import Store
from dalsegno.wire.protocol import StoredFile

from ..errors import Conflict, NotFound

_END = bytes(2 * tarfile.BLOCKSIZE)


class Archive:
    """`tarfile` pushes whole files into a sink, where a reply pulls pieces, so it writes only the headers."""

    def __init__(self, store: Store, files: Sequence[StoredFile], folder: str, saved_at: datetime) -> None:
        """Whatever can be known without reading the files is refused here, before a reply has begun."""
        self._store = store
        for file in files:
            self._check(file)
        self._members = [(_header(f"{folder}/{file.path}", file.size, saved_at), file) for file in files]
        self.size = sum(len(header) + file.size + len(_padding(file)) for header, file in self._members) + len(_END)

    def pieces(self) -> Iterator[bytes]:
        """A damaged file ends them short of `size`, so that the download fails and does not pass for a model."""
        for header, file in self._members:
            yield header
            digest = hashlib.sha256()
            for piece in self._store.stream(file.key):
                digest.update(piece)
                yield piece
            if digest.hexdigest() != file.sha256:
                raise self._damaged(file)
            yield _padding(file)
        yield _END

    def _check(self, file: StoredFile) -> None:
        if ".." in PurePosixPath(file.path).parts:
            raise Conflict(f"the file '{file.path}' would lead out of the archive's folder")
        try:
            size = self._store.stat(file.key).size
        except FileNotFoundError:
            raise NotFound(f"{self._store.uri(file.key)} is missing from the store") from None
        if size != file.size:
            raise self._damaged(file)

    def _damaged(self, file: StoredFile) -> Conflict:
        return Conflict(f"{self._store.uri(file.key)} is no longer the '{file.path}' that was saved")


def _header(name: str, size: int, saved_at: datetime) -> bytes:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = size, int(saved_at.timestamp())
    return member.tobuf(tarfile.PAX_FORMAT)  # which has no bound on a name or a size


def _padding(file: StoredFile) -> bytes:
    return bytes(-file.size % tarfile.BLOCKSIZE)
