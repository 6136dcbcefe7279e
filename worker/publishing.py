"""The post-training stage: uploads this node's shards of each checkpoint, and its samples, while training goes on."""

from __future__ import annotations

import queue
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dalsegno.journal import OnDisk, Profiled, Rendered, Saved, Workspace
from dalsegno.model_folders import ASSETS
from dalsegno.protocol import Delivered, Launch, Part, StoredFile, checkpoint_key, profile_key, samples_key
from dalsegno.store import Store, open_store, sha256

SHARED_FROM = 64 << 20  # bytes: an asset this large, such as a frozen codec, is stored once for the whole run

Persist = Callable[[Callable[[], Any]], Any]  # repeats an action through an outage of the store


class Publisher:
    def __init__(
        self,
        launch: Launch,
        workspace: Workspace,
        store: Store,
        persist: Persist,
        send: Callable[..., object],
    ) -> None:
        self._launch, self._workspace, self._store = launch, workspace, store
        self._persist, self._send = persist, send
        self._waiting: queue.SimpleQueue[tuple[int, OnDisk] | None] = queue.SimpleQueue()
        self._shared: dict[str, StoredFile] = {}
        self._published: Counter[int] = Counter()

    def add(self, rank: int, record: OnDisk) -> None:
        self._waiting.put((rank, record))

    def close(self) -> None:
        """No more will be added: `run` publishes the rest and returns."""
        self._waiting.put(None)

    def run(self) -> None:
        while waiting := self._waiting.get():
            rank, record = waiting
            if isinstance(record, Saved):
                self._commit(rank, record)
            else:
                self._deliver(rank, record)

        results = self._workspace.evaluation
        for stored in open_store(str(results)).list():
            self._persist(partial(self._store.upload, results / stored.key, f"{self._launch.prefix}/{stored.key}"))

    def _commit(self, rank: int, saved: Saved) -> None:
        folder = self._workspace.checkpoint(saved.step)
        files = [self._upload(folder, path, saved.step) for path in saved.files]
        self._send("parts", Part, step=saved.step, rank=rank, files=files)
        self._published[saved.step] += 1
        if self._published[saved.step] == len(self._launch.devices):
            shutil.rmtree(folder)  # which also tells the ranks that there is room for another

    def _deliver(self, rank: int, record: Rendered | Profiled) -> None:
        if isinstance(record, Rendered):
            folder, key = self._workspace.samples(record.step), samples_key(self._launch.run_id, record.step)
            names = [sample.name for sample in record.samples]
        else:
            folder, key = self._workspace.profile(record.profile), profile_key(self._launch.run_id, record.profile)
            names = record.files
        sizes = {name: (folder / name).stat().st_size for name in names}
        for name in names:
            self._persist(partial(self._store.upload, folder / name, f"{key}/{name}"))
            (folder / name).unlink()
        self._send("outputs", Delivered, rank=rank, record=record, sizes=sizes)

    def _upload(self, folder: Path, path: str, step: int) -> StoredFile:
        if path in self._shared:
            return self._shared[path]
        local = folder / path
        key = f"{checkpoint_key(self._launch.prefix, step)}/{path}"
        file = StoredFile(path=path, size=local.stat().st_size, sha256=sha256(local), key=key)
        if path.startswith(f"{ASSETS}/") and file.size >= SHARED_FROM:
            file.key = f"runs/{self._launch.run_id}/{ASSETS}/{file.sha256}"
            self._shared[path] = file
        self._persist(partial(self._store.upload, local, file.key))
        return file
