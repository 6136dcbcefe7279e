"""A script's checkpoint on disk: its own files in `files/`, beside the manifest that every checkpoint has."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from dalsegno.errors import DataError
from dalsegno.job.contents import FILES
from dalsegno.spec.own_code import SCRIPT
from dalsegno.spec.script import Spec
from dalsegno.storage.model_folders import MANIFEST, Manifest, Progress, Provenance, read_manifest
from dalsegno.storage.store import open_store, replacing

CONTENTS = "contents.json"


class Contents(BaseModel):
    writers: list[int]  # ranks
    files: list[str]
    empty_folders: list[str]  # which a store cannot hold


class Restored(NamedTuple):
    files: Path
    manifest: Manifest
    writers: list[int]


def write_manifest(
    folder: Path, contents: Contents, spec: Spec, progress: Progress, provenance: Provenance
) -> list[str]:
    """Returns the names of the files that it writes. The checkpoint is whole once all `tensor_files` are there."""
    listed = [CONTENTS, *(f"{FILES}/{name}" for name in contents.files)]
    manifest = Manifest(
        spec=spec.model_dump(mode="json"), progress=progress, provenance=provenance, tensor_files=listed
    )
    for name, document in ((CONTENTS, contents), (MANIFEST, manifest)):
        with replacing(folder / name) as scratch:
            scratch.write_text(document.model_dump_json(indent=2), "utf-8")
    return [CONTENTS, MANIFEST]


def open_checkpoint(folder: Path) -> Restored:
    store = open_store(str(folder))
    manifest = read_manifest(store)
    if manifest is None or manifest.spec.get("method") != SCRIPT or not store.exists(CONTENTS):
        raise DataError(f"'{folder}' holds no checkpoint of a script")
    contents = Contents.model_validate_json(store.read(CONTENTS))
    for name in ("", *contents.empty_folders):
        Path(store.uri(f"{FILES}/{name}")).mkdir(parents=True, exist_ok=True)
    return Restored(folder / FILES, manifest, contents.writers)
