"""Narrows a wide codec's latents to their principal components in the training data.

Noise cannot pass through a model that is narrower than its latents, and most of a wide codec's channels hold little.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from dalsegno.errors import DataError

PROJECTION = "projection.safetensors"  # among a model's assets


class Projection(NamedTuple):
    mean: np.ndarray  # [channels]
    axes: np.ndarray  # [channels, width]: orthonormal, by falling variance
    spread: np.ndarray  # [1]: the root mean square along the axes, so that narrow latents are of unit size
    kept: np.ndarray  # [1]: the share of the variance that lies along them

    def apply(self, latents: np.ndarray) -> np.ndarray:  # [..., channels] -> [..., width]
        return (latents.astype(np.float32) - self.mean) @ self.axes / self.spread

    def undo(self, narrow: np.ndarray) -> np.ndarray:
        return (narrow.astype(np.float32) * self.spread) @ self.axes.T + self.mean

    @classmethod
    def fitted(cls, clips: Iterable[np.ndarray], width: int, field: str) -> Projection:
        """`clips` are [frames, channels] each, and are read once. `field` is where the spec gives `width`."""
        frames, total, products = 0, np.zeros(1), np.zeros(1)
        for clip in clips:
            exact = clip.astype(np.float64)
            frames, total, products = frames + len(clip), total + exact.sum(0), products + exact.T @ exact
        if frames <= width:
            raise DataError(f"{field}: {width} components cannot be fitted to {frames} frames; lower it, or add data")
        mean = total / frames
        variances, axes = np.linalg.eigh(products / frames - np.outer(mean, mean))
        largest, axes = variances[::-1][:width].clip(min=1e-12), axes[:, ::-1][:, :width]
        axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(width)])  # which a solver is free to choose
        parts = mean, axes, [np.sqrt(largest.mean())], [largest.sum() / max(variances.sum(), largest.sum())]
        return cls(*(np.ascontiguousarray(part, np.float32) for part in parts))

    @classmethod
    def read(cls, path: Path) -> Projection:
        return cls(**load_file(path))

    def write(self, path: Path) -> None:
        save_file(self._asdict(), path)
