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

from ...codecs.coder import Coder
from ...codecs.mel import Mel
from ...codecs.opening import Choice, open_coder
from ...codecs.projection import PROJECTION, Projection
from ...data.corpus import Example
from ...data.files import File, Files
from ...data.packed import Packed
from .options import Model as Options
from .scaling import SCALING, Scaling
from .semantic import CENTROIDS, MOST_FEATURES, Features, fit_centroids, read_centroids, read_npy
from .text import Tokenizer
from .tracks import Tracks

MEL_FLOOR = 1e-4
FIELDS = {option: f"model.codec.{option}" for option in ("kind", "name", "sample_rate", "hop", "channels")}
T = TypeVar("T")


class Parts:
    """Each is loaded when it is first needed. What came with `init_from` is kept, since the weights know it."""

    def __init__(self, options: Options, code: str | None, assets: Path, device: torch.device) -> None:
        self.options, self._code, self._assets, self._device = options, code, assets, device
        self._loaded: dict[str, Any] = {}
        self._lock = threading.Lock()

    def _once(self, name: str, load: Callable[[], T]) -> T:
        with self._lock:  # building a model patches torch for all threads, so only one may be built at a time
            if name not in self._loaded:
                self._loaded[name] = load()
            return self._loaded[name]

    @property
    def codec(self) -> Coder:
        return self._once("codec", self._open_codec)

    def try_codec(self) -> None:
        """Memory maps train without it, so its faults would otherwise show only when the training is over."""
        if self.options.codec.can_decode and "codec" not in self._loaded:
            self._open_codec()

    def _open_codec(self) -> Coder:
        codec, device = self.options.codec, self._device
        sizes = codec.sample_rate, codec.hop, codec.channels
        if codec.kind == "mel":
            return Coder(Mel(*sizes, codec.n_fft, MEL_FLOOR, device), device)
        return open_coder(Choice(codec.kind, codec.name, codec.subfolder, *sizes, self._code, FIELDS), device)

    @property
    def features(self) -> Features | None:
        semantic = self.options.semantic
        return self._once("features", lambda: Features(semantic, self._device)) if semantic.encoder else None

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.options.text, self._assets)

    @cached_property
    def scaling(self) -> Scaling | Projection:
        """From the codec's latents to the model's, and back."""
        if self.options.codec.components:
            return Projection.read(self._assets / PROJECTION)
        return Scaling.read(self._assets / SCALING)

    @cached_property
    def centroids(self) -> np.ndarray | None:
        return read_npy(self._assets / CENTROIDS) if (self._assets / CENTROIDS).exists() else None

    def decode(self, latents: np.ndarray) -> np.ndarray:  # the model's [frames, channels] -> [samples, audio channels]
        return self.codec.decode(self.scaling.undo(latents))

    def fit(self, files: Files, tracks: Tracks, examples: Sequence[Example]) -> None:
        self.tokenizer.keep()
        path = self._assets / (PROJECTION if self.options.codec.components else SCALING)
        if not path.exists():
            self._fitted_scaling(tracks, examples).write(path)

        semantic = self.options.semantic
        if (self._assets / CENTROIDS).exists():
            return
        if semantic.centroids:
            with files.path(File(semantic.centroids)) as path:
                np.save(self._assets / CENTROIDS, read_centroids(path, semantic))
        elif encoded := Packed((example for example in examples if "features" in example.facts), block=32):
            np.save(self._assets / CENTROIDS, fit_centroids(tracks.some_features(encoded), semantic.padding))

    def _fitted_scaling(self, tracks: Tracks, examples: Sequence[Example]) -> Scaling | Projection:
        codec, stretches = self.options.codec, tracks.some_latents(examples)
        if codec.components:
            projection = Projection.fitted(stretches, codec.components, "model.codec.components")
            print(f"{codec.components} components keep {projection.kept[0]:.1%} of the latents' variance", flush=True)
            return projection
        described = (example.entry.fields.get("scale") for example in examples)
        scale = codec.scale or next(filter(None, described), None)
        return Scaling(scale) if scale else Scaling.fitted(np.concatenate(list(stretches)))

    def check(self, examples: Sequence[Example]) -> None:
        """Whether one source agrees with what was fitted."""
        entry, scaling = examples[0].entry, self.scaling
        if (scale := entry.fields.get("scale")) and isinstance(scaling, Scaling) and scaling != Scaling(scale):
            known = "standardised latents" if scaling.offset else f"the scale {scaling.scale:g}"
            raise DataError(f"{entry.id}: latents.scale is {scale:g}, and this model takes {known}")
        width = next((example.facts["features"][1] for example in examples if "features" in example.facts), None)
        if width and (self.centroids is None or self.centroids.shape[1] not in (width, min(width, MOST_FEATURES))):
            raise DataError(f"model.semantic.encoder: this model has no centroids for its frames of width {width}")
