"""The index that a run pins: which examples it has, and on which side of the split."""

from __future__ import annotations

import gzip
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from .entries import Entry
from .files import File
from .packed import Packed

BY_CONTENT = "sha256:"  # begins a group that is a hash of the content, and so means the same in every source
_compact = json.JSONEncoder(separators=(",", ":")).encode
_parse = json.JSONDecoder().raw_decode


@dataclass(frozen=True, slots=True)
class Example:
    entry: Entry
    part: str
    group: str  # its source file: the unit of the split and of the scores' intervals
    facts: dict[str, Any]
    has_arrays: bool
    held_out: bool | None = None

    @property
    def id(self) -> str:
        return f"{self.entry.id}#{self.part}" if self.part else self.entry.id


class Examples(Sequence[Example]):
    """One source's, kept as the lines that they have in the index. A million take some tens of megabytes."""

    def __init__(self, source: str, examples: Iterable[Example] = ()) -> None:
        self.source, self.lines = source, Packed(map(line_of, examples), block=32)

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[Example]:
        return map(self._example, self.lines)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    def __getitem__(self, index: int | slice) -> Example | list[Example]:
        return (
            [*map(self._example, self.lines[index])] if isinstance(index, slice) else self._example(self.lines[index])
        )

    def _example(self, line: bytes) -> Example:
        (identity, files, fields, where, group), *prepared = _parse(line.decode())[0]
        files = {role: File(*file) for role, file in files.items()}
        return Example(Entry(identity, files, fields, where, group, self.source), *prepared)


@dataclass(frozen=True)
class Split:
    """One source's examples on one side."""

    name: str  # the source's
    examples: Sequence[Example]
    held_out: np.ndarray | None = None  # of each example, for a source that comes split and is not yet divided


@dataclass(frozen=True)
class Corpus:
    train: list[Split]
    validation: list[Split]
    skipped: list[tuple[str, str]]  # what, and why

    def examples(self) -> Iterator[Example]:
        for split in (*self.train, *self.validation):
            yield from split.examples

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for line in self._lines():
            digest.update(line)
        return digest.hexdigest()

    def _lines(self) -> Iterator[bytes]:
        for side, splits in (("train", self.train), ("validation", self.validation)):
            for split in splits:
                yield _line({"side": side, "name": split.name, "source": split.examples[0].entry.source})
                yield from lines_of(split.examples)

    def write(self, path: Path) -> None:
        with path.open("wb") as raw, gzip.GzipFile("", "wb", 3, raw, mtime=0) as file:
            file.write(_line(self.skipped))
            file.writelines(self._lines())

    @classmethod
    def read(cls, path: Path) -> Corpus:
        sides: dict[str, list[Split]] = {"train": [], "validation": []}
        with gzip.open(path) as file:
            skipped = [(what, why) for what, why in json.loads(next(file))]
            for line in file:
                if line.startswith(b"{"):
                    examples = Examples((record := json.loads(line))["source"])
                    sides[record["side"]].append(Split(record["name"], examples))
                else:
                    examples.lines.append(line)
        return cls(sides["train"], sides["validation"], skipped)


def _line(record: Any) -> bytes:
    return _compact(record).encode() + b"\n"


def line_of(example: Example) -> bytes:
    """It leaves out `held_out`, since the index holds the outcome."""
    entry = example.entry
    listed = [entry.id, entry.files, entry.fields, entry.where, entry.group]
    return _line([listed, example.part, example.group, example.facts, example.has_arrays])


def lines_of(examples: Sequence[Example]) -> Iterable[bytes]:
    return examples.lines if isinstance(examples, Examples) else map(line_of, examples)
