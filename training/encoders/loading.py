"""Loads a named model from the hub, a folder or a URI, once in a process."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from dalsegno.errors import DataError
from dalsegno.spec.encoders import Encoder
from dalsegno.storage.fetching import model_folder
from dalsegno.storage.locations import is_absolute

# Published models often lack these, and no score reads them.
_UNUSED = ("masked_spec_embed", "pooler.")


def settings_of(encoder: Encoder, file: str = "config.json") -> dict[str, Any]:
    from transformers.utils import cached_file

    with _naming(encoder):
        path = cached_file(_place(encoder.name), file)
        if path is None:
            raise FileNotFoundError(f"it has no {file}")
        return json.loads(Path(path).read_bytes())


def load_model(encoder: Encoder, device: torch.device, kind: str = "AutoModel") -> Any:
    """Frozen and in float32. `kind` names a class of transformers. All callers share it, so none may edit it."""
    if reason := encoder.unfit(settings_of(encoder)):
        raise DataError(f"{encoder.field}: {reason}")
    with _naming(encoder):
        return _model(encoder.name, kind, device)


def load_processor(encoder: Encoder, kind: str) -> Any:
    """What readies its inputs, such as `AutoFeatureExtractor`."""
    with _naming(encoder):
        return _processor(encoder.name, kind)


@cache
def _model(name: str, kind: str, device: torch.device) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # it lists the heads that are left out
    with torch.random.fork_rng(devices=[]):  # or later draws would depend on whether it had been loaded before
        model, loaded = getattr(transformers, kind).from_pretrained(
            _place(name), dtype=torch.float32, trust_remote_code=False, use_safetensors=True, output_loading_info=True
        )
    if lacking := sorted(key for key in loaded["missing_keys"] if not any(part in key for part in _UNUSED)):
        raise ValueError(f"it lacks {len(lacking)} of its weights, such as {lacking[0]}")
    return model.to(device).eval().requires_grad_(False)


@cache
def _processor(name: str, kind: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(_place(name), trust_remote_code=False)


@cache
def _place(name: str) -> str:
    return str(model_folder(name)) if is_absolute(name) else name


@contextmanager
def _naming(encoder: Encoder) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"{encoder.field}: cannot load '{encoder.name}': {reason}") from None
