"""Whether this node can have the pretrained models that an evaluation needs. It reads no weights."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..documents import storable
from ..errors import DalSegnoError, DataError, Problem
from ..spec.encoders import Encoder
from .locations import is_absolute
from .store import open_store

CONFIG = "config.json"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
_CONVERTED_BY_THE_HUB = ("pytorch_model.bin", "pytorch_model.bin.index.json")  # when transformers asks for safetensors


def encoder_problems(encoders: Iterable[Encoder]) -> Iterator[Problem]:
    for encoder in encoders:
        try:
            config = _in_folder(encoder.name) if is_absolute(encoder.name) else _on_hub(encoder.name)
            reason = encoder.unfit(json.loads(config))
        except json.JSONDecodeError as error:
            reason = f"cannot load '{encoder.name}': its {CONFIG} is no JSON ({error})"
        except (DalSegnoError, OSError, ValueError) as error:
            reason = f"cannot load '{encoder.name}': {error}"
        if reason:
            yield Problem(encoder.field, storable(reason))


def _in_folder(folder: str) -> bytes:
    store = open_store(folder)
    for names in ((CONFIG,), WEIGHTS):
        if not any(map(store.exists, names)):
            raise DataError(f"it is no folder with a {names[0]}")
    return store.read(CONFIG)


def _on_hub(name: str) -> bytes:
    """With the client and the cache that transformers will use. For a model in that cache, the hub is not asked."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    advice = "or give a folder that holds the model"
    try:
        is_cached = any(isinstance(hub.try_to_load_from_cache(name, file), str) for file in WEIGHTS)
        config = hub.hf_hub_download(name, CONFIG, local_files_only=is_cached)
        if not (is_cached or any(hub.file_exists(name, file) for file in (*WEIGHTS, *_CONVERTED_BY_THE_HUB))):
            raise DataError(f"it has no {WEIGHTS[0]}")
    except errors.HFValidationError:
        raise DataError(f"write a hub id as ORG/NAME, {advice}") from None
    except errors.RemoteEntryNotFoundError:
        raise DataError(f"it has no {CONFIG}") from None
    except errors.RepositoryNotFoundError:
        raise DataError(f"the hub has no such model, or it is private or gated; set HF_TOKEN, {advice}") from None
    except (OSError, errors.HTTPError):
        raise DataError(f"it is not in this node's cache, and the hub does not give it; fetch it, {advice}") from None
    return Path(config).read_bytes()
