"""The frozen reference: a copy of the weights that tuning starts from, pinned by their hash."""

from __future__ import annotations

import hashlib
from pathlib import Path

from dalsegno.errors import DataError

from ...engine.method import Weights

HASH_FILE = "reference.sha256"


def _part(weights: Weights, network: str) -> list[str]:
    return sorted(name.removeprefix(f"{network}.") for name in weights if name.startswith(f"{network}."))


def copy_policy(weights: Weights) -> None:
    """Also over a reference that came with `init_from`: each round of tuning is measured from its own start."""
    for name in _part(weights, "reference"):
        weights[f"reference.{name}"].copy_(weights[f"policy.{name}"])


def digest(weights: Weights, network: str) -> str:
    hashed = hashlib.sha256()
    for name in _part(weights, network):
        hashed.update(name.encode())
        hashed.update(weights[f"{network}.{name}"].float().contiguous().numpy().data)
    return hashed.hexdigest()


def pin(initial: Weights, assets: Path) -> None:
    (assets / HASH_FILE).write_text(digest(initial, "policy") + "\n")


def verify(checkpoint: Weights, assets: Path) -> None:
    pinned, found = (assets / HASH_FILE).read_text().strip(), digest(checkpoint, "reference")
    if found != pinned:
        raise DataError(
            f"its reference has the SHA-256 {found[:12]}, and the run began with {pinned[:12]}; "
            "it is damaged or was edited, so resume from another one"
        )
