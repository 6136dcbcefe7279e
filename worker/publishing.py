"""The post-training stage: uploads this node's shards of each checkpoint while training goes on."""

from __future__ import annotations

import queue
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dalsegno.journal import Saved, Workspace
from dalsegno.model_folders import ASSETS
from dalsegno.protocol import Launch, StoredFile, checkpoint_key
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
        commit: Callable[[int, int, list[StoredFile]], object],
    ) -> None:
        self._launch, self._workspace, self._store, self._persist, self._commit = (
            launch,
            workspace,
            store,
            persist,
            commit,
        )
        self._waiting: queue.SimpleQueue[tuple[int, Saved] | None] = queue.SimpleQueue()
        self._shared: dict[str, StoredFile] = {}

    def add(self, rank: int, saved: Saved) -> None:
        self._waiting.put((rank, saved))

    def close(self) -> None:
        """No more will be added: `run` publishes the rest and returns."""
        self._waiting.put(None)

    def run(self) -> None:
        published: Counter[int] = Counter()
        while part := self._waiting.get():
            rank, saved = part
            folder = self._workspace.checkpoint(saved.step)
            self._commit(saved.step, rank, [self._upload(folder, path, saved.step) for path in saved.files])
            published[saved.step] += 1
            if published[saved.step] == len(self._launch.devices):
                shutil.rmtree(folder)  # which also tells the ranks that there is room for another

        results = self._workspace.evaluation
        for stored in open_store(str(results)).list():
            self._persist(partial(self._store.upload, results / stored.key, f"{self._launch.prefix}/{stored.key}"))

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
