"""Brings a model to a local folder, wherever it is."""

from __future__ import annotations

import hashlib
from pathlib import Path

from .errors import DalSegnoError
from .locations import is_s3
from .settings import read_settings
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
