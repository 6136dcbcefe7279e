"""The node's cache of prepared entries: one safetensors file each, so adding files prepares only those."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from dalsegno.errors import DataError
from dalsegno.store import replacing

from .corpus import Example
from .entries import Entry, Prepared, Skipped, Unusable
from .files import Files

Outcome = tuple[list[Example], list[tuple[str, str]]]  # the examples, and what was skipped and why


class PreparedCache:
    def __init__(self, files: Files, settings: Any, prepare: Callable[[Entry], Iterable[Prepared | Skipped]]) -> None:
        self._files, self._prepare = files, prepare
        self._settings = json.dumps(settings, sort_keys=True)

    def examples(self, entry: Entry) -> Outcome:
        try:
            entry = self._stamped(entry)
            summary = self._summary(entry)
        except Unusable as reason:
            return [], [(str(entry), str(reason))]
        examples = [
            Example(entry, part, group or (f"{entry.id}#{part}" if part else entry.group or entry.id), *rest)
            for part, group, *rest in summary["examples"]
        ]
        return examples, [(f"{entry.id}#{part}", reason) for part, reason in summary["skipped"]]

    def array(self, example: Example, name: str, rows: slice | None = None) -> np.ndarray:
        """One of an example's arrays. With `rows`, only those are read."""
        self.ensure(example)
        with safe_open(self._path(example.entry), "np") as file:
            key = f"{example.part}/{name}"
            if rows is None:
                return file.get_tensor(key)
            whole = file.get_slice(key)
            return whole[slice(*rows.indices(whole.get_shape()[0]))]

    def ensure(self, example: Example) -> None:
        """Prepare the example again if this node does not have it."""
        if not self._path(example.entry).exists():
            try:
                self._summary(example.entry)
            except Unusable as reason:
                raise DataError(f"{example.entry} was usable when the run began, and now: {reason}") from None

    def _stamped(self, entry: Entry) -> Entry:
        files = dict(entry.files)
        for role, file in entry.files.items():
            try:
                files[role] = file if file.size >= 0 else self._files.stat(file.uri)
            except FileNotFoundError:
                raise Unusable(f"'{file.uri}' does not exist") from None
            except DataError as error:
                raise DataError(f"{entry.where or entry.id}: {error}") from None
        return replace(entry, files=files)

    def _path(self, entry: Entry) -> Path:
        identity = json.dumps([self._settings, entry.id, entry.files, entry.fields], sort_keys=True)
        name = hashlib.sha256(identity.encode()).hexdigest()
        return self._files.cache_dir / "prepared" / name[:2] / f"{name[2:]}.safetensors"

    def _summary(self, entry: Entry) -> dict[str, Any]:
        path = self._path(entry)
        try:
            with safe_open(path, "np") as file:
                return json.loads(file.metadata()["summary"])
        except (FileNotFoundError, SafetensorError):  # never made, or cut short by a power loss
            pass
        results = list(self._prepare(entry))
        prepared = [result for result in results if isinstance(result, Prepared)]
        summary = json.dumps(
            {
                "examples": [[one.part, one.group, one.facts, bool(one.arrays), one.held_out] for one in prepared],
                "skipped": [[one.part, one.reason] for one in results if isinstance(one, Skipped)],
            }
        )
        arrays = {
            f"{one.part}/{name}": np.ascontiguousarray(array) for one in prepared for name, array in one.arrays.items()
        }
        with replacing(path) as scratch:
            save_file(arrays, scratch, {"summary": summary})
        return json.loads(summary)
