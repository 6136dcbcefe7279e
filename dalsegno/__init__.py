"""Dal Segno: a training control plane for audio, music and video models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import ApiError, DalSegnoError

if TYPE_CHECKING:
    from .client import Client

__all__ = ["ApiError", "Client", "DalSegnoError", "load"]
__version__ = "0.1.0"


def load(model: str | Path, *, weights: str = "raw", device: str = "auto") -> Any:
    """Return a model that is ready for inference; each method's page says what it offers.

    `model` is a checkpoint reference, or the folder or `s3://` URI of a checkpoint, an export or a
    released model. `weights` is `raw` or the name of an EMA.
    """
    from .extras import require
    from .storage.fetching import model_folder

    require("worker")
    from dalsegno.training.checkpoints.inference import load_for_inference

    return load_for_inference(model_folder(str(model)), weights=weights, device=device)


def __getattr__(name: str) -> Any:
    # Lazy, so that each training process does not pay for an HTTP stack that it never uses.
    if name == "Client":
        from .client import Client

        return Client
    raise AttributeError(f"module 'dalsegno' has no attribute {name!r}")
