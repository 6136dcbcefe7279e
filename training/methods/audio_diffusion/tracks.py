"""Reads stretches of an example, whether it was encoded from audio or lies in a memory map."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dalsegno.errors import DataError

from ...data.corpus import Example
from ...data.files import Files
from ...data.prepared import PreparedCache
from ...data.sounds import open_sound
from ...seeds import generator
from .manifests import ALONGSIDE
from .maps import read_map
from .semantic import nearest

SCALING_EXAMPLES, SCALING_FRAMES = 512, 256
KMEANS_FRAMES = 200_000


class Recording(NamedTuple):
    samples: np.ndarray  # [samples, audio channels]
    rate: int


class Tracks:
    def __init__(self, files: Files, prepared: PreparedCache) -> None:
        self._files, self._prepared = files, prepared

    def latents(self, example: Example, role: str, start: int, stop: int) -> np.ndarray:  # -> [frames, channels]
        """As the codec gave them, and fewer than asked for where the track ends."""
        entry, stop = example.entry, min(stop, example.facts["frames"][role])
        if "rows" not in example.facts:
            return self._prepared.array(example, role, slice(start, stop))
        row = example.facts["rows"][role]
        source = "contexts" if role in ALONGSIDE and "contexts" in entry.files else "latents"
        latents = read_map(self._files, entry, source, row, slice(start, stop)).astype(np.float32)
        if not np.isfinite(latents).all():
            raise DataError(f"row {row} of '{entry.files[source].uri}' holds values that are not finite")
        return latents

    def recording(self, example: Example, start: float, seconds: float, audio_channels: int) -> Recording | None:
        """Of the only side or the chosen one, at the file's own rate. A memory map has none."""
        if "rows" in example.facts:
            return None
        with open_sound(self._files, self._prepared, example) as audio:
            rate = audio.rate
            return Recording(
                audio.read_channels(audio_channels, rate, round(start * rate), round(seconds * rate)), rate
            )

    def uri(self, example: Example, side: str) -> str:
        return example.entry.files["latents" if "rows" in example.facts else "audio" if example.part else side].uri

    def codes(self, example: Example, span: slice, centroids: np.ndarray | None) -> np.ndarray:
        facts = example.facts
        if span.start < facts.get("codes", 0):
            if "rows" in facts:
                return read_map(self._files, example.entry, "codes", facts["rows"]["audio"], span)
            return self._prepared.array(example, "codes", span)
        if centroids is not None and span.start < facts.get("features", [0])[0]:
            return nearest(self._prepared.array(example, "features", span), centroids)
        return np.zeros(0, np.int64)

    def some_latents(self, examples: Sequence[Example]) -> Iterator[np.ndarray]:  # -> each [frames, channels]
        """A fixed draw, to fit the scaling or the projection to."""
        rng = generator("scaling")
        for index in rng.integers(len(examples), size=SCALING_EXAMPLES):
            start = int(rng.integers(max(1, examples[index].facts["frames"]["audio"] - SCALING_FRAMES)))
            yield self.latents(examples[index], "audio", start, start + SCALING_FRAMES)

    def some_features(self, examples: Sequence[Example]) -> np.ndarray:  # -> [frames, features]
        """A fixed draw, to fit the centroids to."""
        rng, each = generator("features"), max(32, KMEANS_FRAMES // len(examples))
        picked = rng.permutation(len(examples))[: KMEANS_FRAMES // each]
        return np.concatenate([rng.permutation(self._prepared.array(examples[n], "features"))[:each] for n in picked])
