"""Brings a model to a local folder, wherever it is."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

from .errors import DalSegnoError
from .locations import is_s3
from .model_folders import read_origin, read_parent
from .settings import read_settings
from .spec import Resolved, resolve, resolve_fork
from .store import open_store


def model_folder(model: str) -> Path:
    """A local folder for a folder, an `s3://` URI or a checkpoint reference."""
    if (path := Path(model).expanduser()).exists():
        return path.absolute()
    cache = read_settings().cache_dir / "models"
    if is_s3(model):
        return mirror(model, cache)
    if "/" in model:
        raise DalSegnoError(f"the folder '{model}' does not exist")
    from .client import Client

    with Client() as client:
        checkpoint = client.checkpoint(model)
        return client.download(checkpoint.id, cache / checkpoint.id)


def resolve_alone(document: dict[str, Any]) -> Resolved:
    """Resolve a spec with no service to look up the model that it starts from."""
    fork_from, init_from = document.get("fork_from"), document.get("init_from")
    if isinstance(fork_from, str):
        return resolve_fork(document, read_parent(str(model_folder(fork_from))))
    return resolve(document, read_origin(str(model_folder(init_from))) if isinstance(init_from, str) else None)


def mirror(uri: str, cache: Path) -> Path:
    """A copy of an `s3://` folder under `cache`. Its name changes with its content."""
    store = open_store(uri)
    objects = sorted(store.list())
    folder = cache / hashlib.sha256(repr((uri, objects)).encode()).hexdigest()[:24]
    for stored in objects:
        store.uri(stored.key)  # refuses a key that would lead out of the folder
        if not (folder / stored.key).exists():
            store.download(stored.key, folder / stored.key)
    return folder
