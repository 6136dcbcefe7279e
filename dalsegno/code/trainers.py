"""Tells whether the trainer at hand is the one that the workers have."""

from __future__ import annotations

import hashlib
from importlib.util import find_spec
from pathlib import Path

from .archives import is_checkout


def installed() -> Path:
    """Found without importing it."""
    found = find_spec("dalsegno.training")
    assert found and found.origin
    return Path(found.origin).parent


def of_checkout(folder: Path) -> Path | None:
    """That of the checkout in which a folder lies, if it does."""
    return next((up / "training" for up in (folder, *folder.parents) if is_checkout(up)), None)


def digest(trainer: Path) -> str:
    whole = hashlib.sha256()
    for path in sorted(path for path in trainer.rglob("*.py") if path.stem.isidentifier()):
        text = path.read_bytes().replace(b"\r\n", b"\n")
        whole.update(f"{path.relative_to(trainer).as_posix()}\0{len(text)}\0".encode() + text)
    return whole.hexdigest()
