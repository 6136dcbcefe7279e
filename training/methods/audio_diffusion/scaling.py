"""Between a codec's latents and the model's, where no projection narrows them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

SCALING = "scaling.json"  # among a model's assets


class Scaling(NamedTuple):
    """Takes a codec's latents to the unit size that the noise has."""

    scale: float
    offset: list[float] | None = None  # by channel

    def apply(self, latents: np.ndarray) -> np.ndarray:  # [..., channels]
        return ((latents.astype(np.float32) - (self.offset or 0)) * self.scale).astype(np.float32)

    def undo(self, latents: np.ndarray) -> np.ndarray:
        return (latents / self.scale + (self.offset or 0)).astype(np.float32)

    @classmethod
    def fitted(cls, latents: np.ndarray) -> Scaling:  # [frames, channels]
        mean = latents.mean(0, np.float64)
        return cls(1 / max(float((latents - mean).std()), 1e-3), mean.tolist())

    @classmethod
    def read(cls, path: Path) -> Scaling:
        return cls(**json.loads(path.read_text()))

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(self._asdict()))
