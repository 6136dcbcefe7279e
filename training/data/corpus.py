"""The index that a run pins: which examples it has, and on which side of the split."""

from __future__ import annotations

import gzip
import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..seeds import seed_of
from .entries import Entry
from .files import File

BY_CONTENT = "sha256:"  # begins a group that is a hash of the content, and so means the same in every source
_compact = json.JSONEncoder(separators=(",", ":")).encode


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


@dataclass(frozen=True)
class Split:
    """One source's examples on one side."""

    name: str  # the source's
    examples: list[Example]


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
                for example in split.examples:
                    entry = example.entry
                    listed = [entry.id, entry.files, entry.fields, entry.where, entry.group]
                    yield _line([listed, example.part, example.group, example.facts, example.has_arrays])

    def write(self, path: Path) -> None:
        with path.open("wb") as raw, gzip.GzipFile("", "wb", 3, raw, mtime=0) as file:
            file.write(_line(self.skipped))
            file.writelines(self._lines())

    @classmethod
    def read(cls, path: Path) -> Corpus:
        sides: dict[str, list[Split]] = {"train": [], "validation": []}
        with gzip.open(path) as file:
            skipped = [(what, why) for what, why in json.loads(next(file))]
            for record in map(json.loads, file):
                if isinstance(record, dict):
                    split, source = Split(record["name"], []), record["source"]
                    sides[record["side"]].append(split)
                else:
                    (identity, files, fields, where, group), *prepared = record
                    files = {role: File(*file) for role, file in files.items()}
                    entry = Entry(identity, files, fields, where, group, source)
                    if split.examples and split.examples[-1].entry == entry:  # the members of a shard share theirs
                        entry = split.examples[-1].entry
                    split.examples.append(Example(entry, *prepared))
        return cls(sides["train"], sides["validation"], skipped)


def _line(record: Any) -> bytes:
    return _compact(record).encode() + b"\n"


def held_out(names: Collection[str], share: float, most: int, fewest: int = 0) -> set[str]:
    """At least one and never all. The choice depends on the names alone, so all seeds meet one test."""
    count = min(max(1, round(share * len(names)), min(fewest, len(names) // 3)), most, len(names) - 1)
    return set(sorted(names, key=lambda name: seed_of("split", name))[:count])


def hold_out(splits: list[Split], share: float, most: int, fewest: int = 0) -> tuple[list[Split], list[Split]]:
    """Divide each source by file."""

    def identity(example: Example) -> tuple[str, str]:
        return next((file.uri for file in example.entry.files.values()), example.id), example.part

    held: set[tuple[str, str]] = set()  # shared, since two sources may list the same file
    contents: set[str] = set()  # or hold copies of it
    for split in splits:
        if any(example.held_out is not None for example in split.examples):
            held.update(identity(example) for example in split.examples if example.held_out)
            continue
        chosen = held_out({example.group for example in split.examples}, share, most, fewest)
        held.update(identity(example) for example in split.examples if example.group in chosen)
        contents.update(group for group in chosen if group.startswith(BY_CONTENT))
    held.update(identity(example) for split in splits for example in split.examples if example.group in contents)

    def side(wanted: bool) -> list[Split]:
        parts = (Split(s.name, [e for e in s.examples if (identity(e) in held) == wanted]) for s in splits)
        return [part for part in parts if part.examples]

    return side(False), side(True)
