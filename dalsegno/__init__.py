"""Dal Segno: a training control plane for audio, music and video models."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import ApiError, DalSegnoError

if TYPE_CHECKING:
    from dalsegno.training.codecs.codec import Codec
    from dalsegno.training.own.method import Method

    from .client import Client
    from .spec.options import Location, Options

__all__ = ["ApiError", "Client", "Codec", "DalSegnoError", "Location", "Method", "Options", "load"]
__version__ = "0.2.0"
# Imported at first use: a trainer has no use for an HTTP stack, a client none for torch, and a script none for either.
_LAZY = {
    "Client": ".client",
    "Codec": ".training.codecs.codec",
    "Location": ".spec.options",
    "Method": ".training.own.method",
    "Options": ".spec.options",
}


def load(model: str | Path, *, weights: str = "raw", device: str = "auto", trust_code: bool = False) -> Any:
    """Return a model that is ready for inference; each method's page says what it offers.

    `model` is a checkpoint reference, or the folder or `s3://` URI of a checkpoint, an export or a
    released model. `weights` is `raw` or the name of an EMA. A model of someone's own method or codec holds their
    code, which runs in this process, and only with `trust_code`.
    """
    from .extras import require
    from .storage.fetching import model_folder

    require("worker")
    from dalsegno.training.checkpoints.inference import load_for_inference

    return load_for_inference(model_folder(str(model)), weights=weights, device=device, trust_code=trust_code)


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name], __name__), name)
    raise AttributeError(f"module 'dalsegno' has no attribute {name!r}")
