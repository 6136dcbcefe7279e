"""Long lists in little memory, and a way for the processes of a node to hold one copy between them.

A million examples as Python objects take gigabytes, and a process that so much as reads one makes its page its own.
"""

from __future__ import annotations

import mmap
import pickle
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, SupportsIndex, TypeVar, overload

T = TypeVar("T")


class Packed(Sequence[T]):
    """A list that only grows, kept as compressed blocks in one buffer. What is read from it is a copy."""

    def __init__(self, items: Iterable[T] = (), block: int = 256) -> None:
        """Each look-up unpacks a whole `block` of items, and larger ones pack tighter."""
        self._block, self._buffer, self._ends = block, bytearray(), array("Q", [0])
        self._newest: list[T] = []
        self._last_read = -1, b""
        self.extend(items)

    def append(self, item: T) -> None:
        self._newest.append(item)
        if len(self._newest) == self._block:
            self._buffer += zlib.compress(pickle.dumps(self._newest), 1)
            self._ends.append(len(self._buffer))
            self._newest = []

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return self._block * (len(self._ends) - 1) + len(self._newest)

    def __iter__(self) -> Iterator[T]:
        for number in range(len(self._ends)):
            yield from self._unpacked(number)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[one] for one in range(len(self))[index]]
        number, place = divmod(range(len(self))[index], self._block)
        return self._unpacked(number)[place]

    def _unpacked(self, number: int) -> list[T]:
        if number == len(self._ends) - 1:  # copied too, or a change to an item would last in short lists alone
            return pickle.loads(pickle.dumps(self._newest))
        if (last := self._last_read)[0] != number:
            last = self._last_read = number, zlib.decompress(self._buffer[self._ends[number] : self._ends[number + 1]])
        return pickle.loads(last[1])

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        apart = {"_buffer": pickle.PickleBuffer(self._buffer)} if int(protocol) >= 5 else {}
        return Packed, (), vars(self) | apart


def in_parts(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def lay_out(value: object, path: Path) -> None:
    """For `mapped`. Only processes of one attempt share such a file; it is no stored format."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, 5, buffer_callback=buffers.append)
    with path.open("wb") as file:
        pickle.dump((outline, [buffer.raw().nbytes for buffer in buffers]), file)
        file.writelines(buffers)


def mapped(path: Path) -> Any:
    """The value, with its packed lists left in the file's pages. They cannot grow, and the file may be deleted."""
    with path.open("rb") as file:
        outline, sizes = pickle.load(file)
        rest = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[-sum(sizes) :]
    buffers = []
    for size in sizes:
        buffers.append(rest[:size])
        rest = rest[size:]
    return pickle.loads(outline, buffers=buffers)
