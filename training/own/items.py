"""A user's data set as entries that a run can split and pin."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from dalsegno.errors import DataError
from dalsegno.storage.locations import parent

from ..data.corpus import Example
from ..data.entries import Entry, numbered
from ..data.files import Files
from ..data.prepared import Outcome, PreparedCache
from ..seeds import seed_of
from .draws import drawing_from
from .method import Method
from .readers import noting_files
from .specs import defines

MOST_ITEMS = 10_000_000  # in a source: the run's index has a line for each


class Items:
    """What `Method.data` gives for one source."""

    def __init__(self, user: Method, files: Files, source: str) -> None:
        self._user, self._source = user, source
        with noting_files() as noted, drawing_from(seed_of("data")):
            self.data = user.data(files.allow(source))
        what = f"{type(user).__name__}.data"
        is_indexable = hasattr(self.data, "__len__") and hasattr(self.data, "__getitem__")
        if not is_indexable or isinstance(self.data, str | Mapping):
            raise DataError(f"{what} should return a list or the like, not a {type(self.data).__name__}")
        if not 0 < len(self.data) <= MOST_ITEMS:
            raise DataError(f"{what} gives {len(self.data):,} items for '{source}', and may give 1 to {MOST_ITEMS:,}")
        is_file = files.is_file(source)
        self._folder = f"{parent(source) if is_file else source.rstrip('/')}/"
        # Where none of our readers was used, any file of the source may have been read.
        read = [files.stat(source)] if is_file else [] if noted else [file for _, file in files.below(source)]
        self.files = {file.uri: [file.size, file.stamp] for file in (*read, *noted.values())}
        listed = self.data if isinstance(self.data, list | tuple) else []
        whole = json.dumps([len(self.data), sorted(self.files.items()), listed], default=_outline, skipkeys=True)
        self.stamp = hashlib.sha256(whole.encode()).hexdigest()[:16]

    def path(self, index: int) -> str | None:
        """Of an item that is a path. Only a list is looked into, since to index anything else may load the item."""
        item = self.data[index] if isinstance(self.data, list | tuple) else None
        return str(item) if isinstance(item, str | PurePath) and str(item).startswith(self._folder) else None

    def entries(self, name: str) -> Iterator[Entry]:
        seen: Counter[str] = Counter()
        is_grouped = defines(type(self._user), "group")
        for index in range(len(self.data)):
            own, group = f"{name}/{(self.path(index) or str(index)).removeprefix(self._folder)}", None
            if is_grouped:
                with drawing_from(seed_of("group", index)):
                    group = self._user.group(self.data[index])
            fields = {"index": index, "stamp": self.stamp}
            yield Entry(numbered(own, seen), {}, fields, group=own if group is None else str(group))

    def record(self) -> dict[str, Any]:
        return {"length": len(self.data), "files": self.files}

    def change_since(self, record: Mapping[str, Any]) -> str:
        before = record.get("files", self.files)
        for uri in sorted({*before, *self.files}):
            if before.get(uri) != self.files.get(uri):
                how = "is new" if uri not in before else "has another size or time" if uri in self.files else "is gone"
                return f"'{uri}' {how}"
        if record.get("length", len(self.data)) != len(self.data):
            return f"it had {record['length']:,} items and has {len(self.data):,}"
        return f"{type(self._user).__name__}.data gives other items, or gives them in another order"


def _outline(value: object) -> str:
    """What is not JSON has no form that is sure to be the same in every process."""
    return str(value) if isinstance(value, PurePath) else type(value).__name__


class Unprepared(PreparedCache):
    """Each entry is an example as it stands, so there is nothing to keep."""

    def __init__(self, files: Files) -> None:
        super().__init__(files, None, lambda entry: ())

    def examples(self, entry: Entry) -> Outcome:
        return [Example(entry, "", entry.group, {}, False)], []

    def open(self, source: str) -> bool:
        return True

    def close(self, source: str) -> None:
        pass
