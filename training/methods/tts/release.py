"""The makers' model folder. All but its trained weights is kept among the assets, and exported byte for byte."""

from __future__ import annotations

import json
import pickle
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import DataError
from dalsegno.storage.store import open_store, sha256

from ...checkpoints.tensors import Shard, TensorFiles, write_tensors
from .model import Statistics
from .release_config import CONFIG, LLM_CONFIG, SPEAKER_ENCODER, STATISTICS, VOCODER, WEIGHTS, model_root, read_json
from .spec import Model

TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json", "chat_template.jinja"),
)


def trained_weights(folder: Path) -> TensorFiles:
    return TensorFiles([_root(folder) / WEIGHTS])


def _root(folder: Path) -> Path:
    return Path(model_root(open_store(str(folder))).url)


class KeptRelease:
    """The copy among a run's assets."""

    def __init__(self, assets: Path) -> None:
        self.folder = assets / "release"
        self.tokenizer = self.folder / "tokenizer"  # apart, or transformers would take config.json for its own

    def copy_from(self, folder: Path) -> None:
        source = _root(folder)
        self.tokenizer.mkdir(parents=True)
        for name in (CONFIG, LLM_CONFIG, VOCODER, SPEAKER_ENCODER, STATISTICS):
            shutil.copyfile(source / name, self.folder / name)
        for name in TOKENIZER_FILES:
            if (source / name).exists():
                shutil.copyfile(source / name, self.tokenizer / name)

    def read(self, name: str) -> dict[str, Any]:
        return read_json(open_store(str(self.folder)), name)

    def fingerprint(self) -> list[Any]:
        """Of all that decides a clip's tokens, latents and speaker vectors."""
        config = self.read(CONFIG)
        files = [self.folder / VOCODER, self.folder / SPEAKER_ENCODER, *sorted(self.tokenizer.iterdir())]
        return [config["vocoder"], config.get("xvec_max_audio_seconds"), *map(sha256, files)]

    def export(self, options: Model, weights: Mapping[str, Tensor], target: Path) -> None:
        # Never saved through transformers: version 4 misreads the config and tokenizer that version 5 writes.
        for file in self.folder.rglob("*"):
            if file.is_file():
                shutil.copyfile(file, target / file.name)
        config = self.read(CONFIG) | options.model_dump(include={"cfg_droprate", "xvec_drop_rate"})
        (target / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
        write_tensors(target / WEIGHTS, {name: Shard(tensor) for name, tensor in weights.items()})


def read_statistics(folder: Path, latent_dim: int) -> Statistics:
    """The file is a pickle. It may build tensors and NumPy arrays of floats, and nothing else."""
    path = _root(folder) / STATISTICS
    rebuild: Any = np.empty(0).__reduce__()[0]
    allowed = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]  # NumPy 2 and 1
    allowed += [type(np.dtype(kind)) for kind in (np.float16, np.float32, np.float64)]
    try:
        with torch.serialization.safe_globals(allowed):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise DataError(f"'{path}' is damaged, or holds more than tensors and arrays") from None
    try:
        mean, var = (torch.as_tensor(stored[key]).float().flatten().expand(latent_dim) for key in Statistics._fields)
    except (KeyError, IndexError, TypeError, RuntimeError):
        raise DataError(f"'{path}' should hold 'mean' and 'var', each of {latent_dim} values") from None
    if not (mean.isfinite() & var.isfinite() & (var > 0)).all():
        raise DataError(f"'{path}' has a value that is not finite, or a variance that is not positive")
    return Statistics(mean.tolist(), var.tolist())
