"""How the store differs from what a backup says of it."""

from __future__ import annotations

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.code.archives import store_key
from dalsegno.errors import DataError
from dalsegno.storage.model_folders import read_manifest
from dalsegno.storage.store import Store, open_store
from dalsegno.wire.protocol import PartRecord, part_record_key

from ..checkpoints import checkpoints
from ..db.tables import Checkpoint, Job, ListeningPair

_CHECKPOINT = re.compile(r"runs/(\w+)/attempt-(\d{1,9})/step-\d+(?=/)")


class Unlisted(NamedTuple):
    """A checkpoint that is whole in the store, and that the backup does not have as committed."""

    attempt: int
    key: str
    parts: list[PartRecord]  # by rank

    @property
    def step(self) -> int:
        return self.parts[0].step


class Findings:
    def __init__(self, backup: Session, store: Store) -> None:
        self._store = store
        self._sizes = {one.key: one.size for folder in ("runs", "code", "listening") for one in store.list(folder)}
        self.runs_stored = {key.split("/")[1] for key in self._sizes if key.startswith("runs/")}
        listed = backup.scalars(select(Checkpoint).where(Checkpoint.run_id.is_not(None))).all()
        committed = [one for one in listed if one.status == "committed"]
        self.runs_listed = {str(one.run_id) for one in committed}
        self.lost = [one.id for one in committed if any(file.key not in self._sizes for file in checkpoints.files(one))]
        sounds = backup.execute(select(ListeningPair.test_id, ListeningPair.key_a, ListeningPair.key_b))
        self.silent_tests = {test_id for test_id, *keys in sounds if any(key not in self._sizes for key in keys)}

        settled = {one.key for one in listed if one.status not in ("uploading", "lost")}
        self.last_attempts: dict[str, int] = defaultdict(int)  # by run
        self.unlisted: dict[str, list[Unlisted]] = defaultdict(list)  # by run, in the order of saving
        folders = {found[0]: (found[1], int(found[2])) for key in self._sizes if (found := _CHECKPOINT.match(key))}
        for key, (run_id, attempt) in sorted(folders.items(), key=lambda item: (item[1], item[0])):
            self.last_attempts[run_id] = attempt
            if key not in settled and (parts := self._parts_if_whole(key, run_id)):
                self.unlisted[run_id].append(Unlisted(attempt, key, parts))

        self.specs: dict[str, dict[str, Any] | None] = {}  # of the runs that the backup lacks
        for run_id in self.unlisted.keys() - set(backup.scalars(select(Job.id))):
            self.specs[run_id] = None
            with suppress(DataError):
                manifest = read_manifest(open_store(store.uri(self.unlisted[run_id][-1].key), patient=False))
                self.specs[run_id] = manifest.spec if manifest else None

    def size_of_code(self, digest: str) -> int | None:
        return self._sizes.get(store_key(digest))

    def _parts_if_whole(self, key: str, run_id: str) -> list[PartRecord]:
        def part(rank: int) -> PartRecord:
            return PartRecord.model_validate_json(self._store.read(part_record_key(key, rank)))

        try:
            parts = [first := part(0), *map(part, range(1, first.ranks))]
        except (FileNotFoundError, ValidationError):
            return []
        files = [file for one in parts for file in one.files]
        is_whole = all(
            self._sizes.get(file.key) == file.size and file.key.startswith(f"runs/{run_id}/") for file in files
        )
        return parts if is_whole else []
