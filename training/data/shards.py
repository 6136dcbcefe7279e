"""WebDataset tar shards, read in place: nothing is ever extracted, so no member's name or link is ever followed."""

from __future__ import annotations

import io
import posixpath
import tarfile
from collections import defaultdict
from typing import IO, NamedTuple

from .block_cache import Seekable
from .entries import Unusable
from .files import is_hidden

SHARD_SUFFIXES = (".tar", ".tgz", ".gz")


class Member(NamedTuple):
    offset: int
    size: int


def shard_samples(stream: IO[bytes]) -> dict[str, dict[str, Member | None]]:
    """By key, each sample's members by suffix. `a/b.left.flac` has the key `a/b` and the suffix `.left.flac`.

    A member that holds no bytes of its own, such as a link, is None.
    """
    samples: dict[str, dict[str, Member | None]] = defaultdict(dict)
    try:
        with tarfile.open(fileobj=stream, mode="r:") as shard:
            for member in shard:
                folder, name = posixpath.split(member.name)
                if member.isdir() or is_hidden(member.name):
                    continue
                stem, dot, suffix = name.partition(".")
                key, suffix = posixpath.join(folder, stem), dot + suffix.lower()
                is_whole = member.isfile() and not member.issparse()
                samples[key][suffix] = Member(member.offset_data, member.size) if is_whole else None
    except tarfile.TarError as error:
        raise Unusable(f"it is not a whole, uncompressed tar file ({error}); crops need to seek in it") from None
    return samples


class _MemberFile(Seekable):
    def __init__(self, shard: IO[bytes], member: Member) -> None:
        super().__init__(member.size)
        self._shard, self._offset = shard, member.offset

    def read_at(self, start: int, size: int) -> bytes:
        self._shard.seek(self._offset + start)
        return self._shard.read(size)


def open_member(shard: IO[bytes], member: Member) -> IO[bytes]:
    """One member of a shard, as a file of its own."""
    return io.BufferedReader(_MemberFile(shard, member))
