import random
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

import dalsegno
from dalsegno import layers, media

RATE, LANGUAGES = 8000, ["en", "es", "fr"]


class Tagger(dalsegno.Method):
    """Names the language in a second of speech."""

    class Model(dalsegno.Options):
        width: int = 48
        """Channels of each convolution."""

    scores: ClassVar = {"accuracy": "highest"}

    def data(self, source: str) -> list[tuple[str, int]]:
        return [(path, n) for n, name in enumerate(LANGUAGES) for path in media.list_files(f"{source}/{name}", ".wav")]

    def load(self, item: tuple[str, int], training: bool) -> tuple[np.ndarray, int]:
        start = random.uniform(0, max(0, media.audio_seconds(item[0]) - 1)) if training else 0
        return media.read_audio(item[0], RATE, start, seconds=1), item[1]

    def model(self) -> nn.Module:
        width, mel = self.spec.model.width, layers.LogMel(RATE, n_fft=256, hop=128, mels=32)
        front = [mel, nn.LayerNorm(32), nn.Unflatten(1, (1, -1)), nn.Conv2d(1, width, (5, 32)), nn.Flatten(2)]
        body = [nn.GELU(), nn.Conv1d(width, width, 5, 2), nn.GELU(), nn.AdaptiveAvgPool1d(1), nn.Flatten()]
        return nn.Sequential(*front, *body, nn.Dropout(0.1), nn.Linear(width, len(LANGUAGES)))

    def loss(self, model: nn.Module, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(model(batch[0]), batch[1], reduction="none")

    def score(self, example: Any, output: np.ndarray) -> dict[str, float]:
        return {"accuracy": output.argmax() == example[1]}
