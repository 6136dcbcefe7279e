"""WebDataset tar shards, read in place: nothing is ever extracted."""

from __future__ import annotations

import io
import posixpath
import tarfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from .entries import Unusable

SHARD_SUFFIXES = (".tar", ".tgz", ".gz")


class Member(NamedTuple):
    offset: int
    size: int


def shard_samples(path: Path) -> dict[str, dict[str, Member]]:
    """By key, each sample's members by suffix. `a/b.left.flac` has the key `a/b` and the suffix `.left.flac`."""
    samples: dict[str, dict[str, Member]] = defaultdict(dict)
    try:
        with tarfile.open(path, "r:") as shard:
            for member in shard:
                folder, name = posixpath.split(member.name)
                if member.isfile() and not name.startswith("."):
                    stem, dot, suffix = name.partition(".")
                    samples[posixpath.join(folder, stem)][dot + suffix.lower()] = Member(
                        member.offset_data, member.size
                    )
    except tarfile.TarError as error:
        raise Unusable(f"it is not a whole, uncompressed tar file ({error}); crops need to seek in it") from None
    return samples


class MemberReader(io.RawIOBase):
    """One member of a shard, as a file of its own."""

    def __init__(self, path: Path, member: Member) -> None:
        self._member, self._position = member, 0
        self._shard = path.open("rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._member.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._shard.seek(self._member.offset + self._position)
        count = self._shard.readinto(memoryview(buffer)[: max(0, self._member.size - self._position)])
        self._position += count
        return count

    def close(self) -> None:
        if hasattr(self, "_shard"):
            self._shard.close()
        super().close()
