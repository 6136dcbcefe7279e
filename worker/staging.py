"""Brings to the node what an attempt starts from, and checks it before any rank does."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from dalsegno.errors import DataError
from dalsegno.fetching import mirror
from dalsegno.journal import RESULT_FILES, Assignment, Baseline, Workspace
from dalsegno.locations import is_absolute, is_s3
from dalsegno.model_folders import ASSETS, MANIFEST
from dalsegno.protocol import STORE_MARKER, Launch, StoredBaseline, StoredCheckpoint
from dalsegno.settings import Settings
from dalsegno.store import Store, open_store, sha256

from .checks import problem_with
from .publishing import Persist


class Damaged(Exception):
    """A stored checkpoint is not what was committed."""


def stage(launch: Launch, workspace: Workspace, settings: Settings, store: Store, persist: Persist) -> None:
    workspace.journal(0).parent.mkdir(parents=True)
    if launch.kind == "probe":
        _probe(launch, store, settings.data_roots)
    assignment = Assignment(
        kind=launch.kind,
        run_id=launch.run_id,
        spec=launch.spec,
        device=launch.device,
        step=launch.step,
        fingerprint=launch.fingerprint,
        store_url=settings.store_url,
        data_roots=settings.data_roots,
        cache_dir=settings.cache_dir,
        cache_gb=settings.cache_gb,
        tracker_dir=settings.tracker_dir,
    )
    if checkpoint := launch.checkpoint:
        if launch.kind == "batch":  # which needs the pinned data, and no weights
            checkpoint.files = [one for one in checkpoint.files if one.path.split("/")[0] in (MANIFEST, ASSETS)]
        assignment.checkpoint = _download(checkpoint, workspace.root / "loaded", store, persist)
    elif parent := launch.spec.get("fork_from"):
        raise DataError(f"fork_from: the checkpoint {parent} has been deleted")
    if isinstance(launch.init, StoredCheckpoint):
        assignment.init = _download(launch.init, workspace.root / "loaded", store, persist)
    elif launch.init:
        assignment.init = persist(partial(_model_folder, launch.init, settings))
    if launch.baseline:
        assignment.baseline = _baseline(launch.baseline, workspace.root / "baseline", store, persist)
    workspace.assignment.write_text(assignment.model_dump_json())


def _baseline(given: StoredBaseline, folder: Path, store: Store, persist: Persist) -> Baseline:
    try:
        baseline = Baseline(folder=_download(given.checkpoint, folder / "model", store, persist), spec=given.spec)
    except Damaged as error:  # which must not be held against the checkpoint that is being evaluated
        raise DataError(f"the baseline {given.checkpoint.id} is damaged: {error}") from None
    for number, key in enumerate(given.earlier_results):
        with suppress(FileNotFoundError):  # an evaluation that reused results wrote none
            for name in RESULT_FILES:
                persist(partial(store.download, f"{key}/{name}", folder / str(number) / name))
            baseline.earlier_results.append(folder / str(number))
    return baseline


def _download(checkpoint: StoredCheckpoint, folder: Path, store: Store, persist: Persist) -> Path:
    store = open_store(checkpoint.origin) if checkpoint.origin else store
    for file in checkpoint.files:
        local = Path(open_store(str(folder)).uri(file.path))
        try:
            persist(partial(store.download, file.key, local))
        except FileNotFoundError:
            # A node that sees none of the store is misconfigured, and must not condemn a good checkpoint.
            if not any(persist(partial(store.exists, other.key)) for other in checkpoint.files):
                raise DataError(f"no file of checkpoint {checkpoint.id} is in the store at {store.url}") from None
            raise Damaged(f"{file.path} is missing") from None
        if (size := local.stat().st_size) != file.size:
            raise Damaged(f"{file.path} has {size:,} bytes in place of {file.size:,}")
        if sha256(local) != file.sha256:
            raise Damaged(f"{file.path} does not match its SHA-256")
    return folder


def _model_folder(location: str, settings: Settings) -> Path:
    if not is_absolute(location):
        raise DataError(f"init_from: the checkpoint {location} has been deleted")
    if problem := problem_with(location, settings.data_roots):
        raise DataError(f"init_from: {problem}")
    return mirror(location, settings.cache_dir / "models") if is_s3(location) else Path(location)


def _probe(launch: Launch, store: Store, roots: Sequence[str] | None) -> None:
    if not store.exists(STORE_MARKER):
        raise DataError(f"the store at {store.url} is not the one that the API writes to")
    store.write(f"{launch.prefix}/node-{launch.node_rank}", b"")
    for root in roots or []:
        if is_s3(root):
            next(open_store(root).list(), None)
        elif not os.access(root, os.R_OK | os.X_OK):
            raise DataError(f"the data root '{root}' is missing or cannot be read")
