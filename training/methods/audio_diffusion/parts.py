"""What stands around the network: codec, tokenizer, semantic encoder, and what is fitted to the data."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from dalsegno.errors import DataError

from ...data.corpus import Example
from ...data.files import File, Files
from .codecs import Codec, Scaling, make_codec
from .options import Model as Options
from .semantic import CENTROIDS, MOST_FEATURES, Features, fit_centroids, read_centroids, read_npy
from .text import Tokenizer
from .tracks import Tracks

SCALING = "scaling.json"
T = TypeVar("T")


class Parts:
    """Each is loaded when it is first needed. What came with `init_from` is kept, since the weights know it."""

    def __init__(self, options: Options, assets: Path, device: torch.device) -> None:
        self.options, self._assets, self._device = options, assets, device
        self._loaded: dict[str, Any] = {}
        self._lock = threading.Lock()

    def _once(self, name: str, load: Callable[[], T]) -> T:
        with self._lock:  # building a model patches torch for all threads, so only one may be built at a time
            if name not in self._loaded:
                self._loaded[name] = load()
            return self._loaded[name]

    @property
    def can_decode(self) -> bool:
        return self.options.codec.kind == "mel" or self.options.codec.name is not None

    @property
    def codec(self) -> Codec:
        return self._once("codec", lambda: make_codec(self.options.codec, self._device))

    @property
    def features(self) -> Features | None:
        semantic = self.options.semantic
        return self._once("features", lambda: Features(semantic, self._device)) if semantic.encoder else None

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.options.text, self._assets)

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.read(self._assets / SCALING)

    @cached_property
    def centroids(self) -> np.ndarray | None:
        return read_npy(self._assets / CENTROIDS) if (self._assets / CENTROIDS).exists() else None

    def decode(self, latents: np.ndarray) -> np.ndarray:  # the model's [frames, channels] -> [samples, audio channels]
        return self.codec.decode(self.scaling.undo(latents))

    def fit(self, files: Files, tracks: Tracks, examples: Sequence[Example]) -> None:
        self.tokenizer.keep()
        if not (self._assets / SCALING).exists():
            described = (example.entry.fields.get("scale") for example in examples)
            scale = self.options.codec.scale or next(filter(None, described), None)
            (Scaling(scale) if scale else Scaling.fitted(tracks.some_latents(examples))).write(self._assets / SCALING)

        semantic, encoded = self.options.semantic, [example for example in examples if "features" in example.facts]
        if (self._assets / CENTROIDS).exists():
            return
        if semantic.centroids:
            with files.path(File(semantic.centroids)) as path:
                np.save(self._assets / CENTROIDS, read_centroids(path, semantic))
        elif encoded:
            np.save(self._assets / CENTROIDS, fit_centroids(tracks.some_features(encoded), semantic.padding))

    def check(self, examples: Sequence[Example]) -> None:
        """Whether one source agrees with what was fitted."""
        entry, scaling = examples[0].entry, self.scaling
        if (scale := entry.fields.get("scale")) and scaling != Scaling(scale):
            known = "standardised latents" if scaling.offset else f"the scale {scaling.scale:g}"
            raise DataError(f"{entry.id}: latents.scale is {scale:g}, and this model takes {known}")
        width = next((example.facts["features"][1] for example in examples if "features" in example.facts), None)
        if width and (self.centroids is None or self.centroids.shape[1] not in (width, min(width, MOST_FEATURES))):
            raise DataError(f"model.semantic.encoder: this model has no centroids for its frames of width {width}")
