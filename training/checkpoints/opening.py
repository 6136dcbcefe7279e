"""A method with its assets and weights, from a folder in our format or the makers'."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from dalsegno.spec import RunSpec
from dalsegno.storage.model_folders import Manifest

from ..data.files import Files
from ..engine.method import AnyMethod, Weights, make_method
from .folders import StoredModel


@dataclass(frozen=True)
class Opened:
    method: AnyMethod
    weights: Weights  # read only when asked for
    manifest: Manifest | None  # None for the makers' format


def open_folder(spec: RunSpec, folder: Path, weights: str, files: Files, device: torch.device) -> Opened:
    if stored := StoredModel.open(folder):
        return Opened(make_method(spec, stored.assets, files, device), stored.weights(weights), stored.manifest)
    scratch = TemporaryDirectory(prefix="dalsegno-assets-")
    method = make_method(spec, Path(scratch.name), files, device)
    weakref.finalize(method, scratch.cleanup)
    method.adopt_release(folder)
    return Opened(method, method.release_weights(folder), None)
