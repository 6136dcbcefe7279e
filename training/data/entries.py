"""What a source lists, and what preparing each of those things gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dalsegno.errors import DataError
from dalsegno.storage.locations import absolute, parent

from .files import File, Files
from .tables import NoSuchColumn, Row, is_file_name, read_table

# What a manifest's column of paths may be called. Of several, the first counts.
PATH_COLUMNS = ("path", "location", "file", "filename", "file_name")
AUDIO_COLUMNS = ("audio", "audio_path", "audio_filepath", "audio_file", "wav", *PATH_COLUMNS)


@dataclass(frozen=True, slots=True)
class Entry:
    """A file in a folder, or a row in a manifest."""

    id: str  # unique in its source, and the same wherever the source is moved
    files: dict[str, File]  # by role; the run pins them all
    fields: dict[str, Any] = field(default_factory=dict)  # JSON values, such as a row's other cells
    where: str = ""  # for messages, such as "clips.csv, line 14"
    group: str = ""  # entries of one group fall on one side of the split; default: the id
    source: str = ""  # the URI that listed it; the engine fills this in
    held_out: bool | None = field(default=None, compare=False)  # if its source comes split; the index keeps the outcome

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:  # three times as quick as a dataclass's own
        return Entry, (self.id, self.files, self.fields, self.where, self.group, self.source, self.held_out)

    def __str__(self) -> str:
        return f"{self.id} ({self.where})" if self.where else self.id

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Whatever goes wrong inside names this entry. Its type stays, since that decides whether a job is retried."""
        try:
            yield
        except Exception as error:
            if type(error) is not DataError:
                error.add_note(f"while preparing {self}")
            elif not any(name in str(error) for name in self._names()):
                raise DataError(f"{self}: {error}") from error
            raise

    def _names(self) -> list[str]:
        return [self.where or self.id, *(file.uri.rpartition("/")[2] for file in self.files.values())]

    def file(self, role: str) -> File:
        if role not in self.files:
            raise Unusable(f"it names no {role} file")
        return self.files[role]


@dataclass(frozen=True, slots=True)
class Prepared:
    """An example. An entry may hold several, such as the members of a shard; `part` tells them apart."""

    facts: dict[str, Any]  # a few JSON values, such as its length; they stay in memory
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # tokens or latents; they stay on disk
    part: str = ""
    group: str = ""  # overrides the entry's, for instance with a hash of the content
    held_out: bool | None = None  # for data that comes already split


@dataclass(frozen=True, slots=True)
class Skipped:
    """One part of an entry that cannot be used."""

    part: str
    reason: str


class Unusable(Exception):
    """This entry is skipped and listed with the message. To stop the run instead, raise DataError."""


def located(written: str, document: str) -> str:
    """A path as a manifest or a description gives it: from that file's folder, and perhaps typed on Windows."""
    return absolute(written.replace("\\", "/"), parent(document))


def numbered(name: str, seen: Counter[str]) -> str:
    """An id for each row that names a file, however many do."""
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}~{seen[name]}"


def manifest_rows(files: Files, manifest: str, name: str, roles: Mapping[str, Sequence[str]]) -> Iterator[Row]:
    if not files.is_file(manifest):
        raise DataError(f"the manifest '{manifest}' does not exist")
    return read_table(files.read(File(manifest)), name, _aliases(roles))


def row_entries(
    rows: Iterable[Row], name: str, roles: Mapping[str, Sequence[str]], folder: str, advice: str = ""
) -> Iterator[Entry]:
    """An entry for each row. `roles` gives, for each file that a row may name, what its column may be called.

    Paths start at `folder`. The method decides which roles a row must have. Ids are still to be `numbered`.
    """
    unit, inside = "row" if name.lower().endswith(".parquet") else "line", f"{folder.rstrip('/')}/"
    where, has_paths, path_columns = "", False, lru_cache(64)(partial(_path_columns, roles=roles))
    for line, cells in rows:
        where = f"{name}, {unit} {line}"
        paths = {}
        for role, column in path_columns(tuple(cells)).items():
            if not isinstance(cells[column], str) or "\0" in cells[column]:
                raise DataError(f"{where}: {column} should be a path, not {cells[column]!r:.60}")
            paths[role] = located(cells.pop(column), inside)
        group = next(iter(paths.values()), "row").removeprefix(inside)
        yield Entry(group, {role: File(path) for role, path in paths.items()}, cells, where, group)
        has_paths = has_paths or bool(paths)
    if not where:
        raise NoSuchColumn(f"the manifest '{name}' has no rows")
    if not has_paths:
        raise NoSuchColumn(f"{name}: no row has {' or '.join(_aliases(roles))}{advice}")


def _aliases(roles: Mapping[str, Sequence[str]]) -> Collection[str]:
    return dict.fromkeys(column for aliases in roles.values() for column in aliases)


def _path_columns(cells: Collection[str], roles: Mapping[str, Sequence[str]]) -> dict[str, str]:
    found = {}
    for role, aliases in roles.items():
        if column := next((alias for alias in (*aliases, f"{role}_file_name") if alias in cells), None):
            found[role] = column
    for role, aliases in () if found else roles.items():
        if len(columns := [column for column in cells if is_file_name(column, aliases)]) == 1:
            found[role] = columns[0]
    return found
