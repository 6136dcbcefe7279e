"""Measures hiss in the sound itself, with nothing from the model or its codec."""

from collections.abc import Sequence

import numpy as np
from music import RATE

FRAME = 512


def band_levels(sound: np.ndarray, low: float, high: float) -> np.ndarray:
    """The power between two frequencies in each frame, in dB of full scale."""
    frames, window = sound[: len(sound) // FRAME * FRAME].reshape(-1, FRAME), np.hanning(FRAME)
    power = 2 * np.abs(np.fft.rfft(frames * window)) ** 2 / (FRAME * np.square(window).sum())
    hertz = np.fft.rfftfreq(FRAME, 1 / RATE)
    return 10 * np.log10(power[:, (low <= hertz) & (hertz < high)].sum(1) + 1e-12)


def hiss_level(sound: np.ndarray) -> float:
    """The treble's floor: cymbals come and go, but hiss is there in the quiet frames too."""
    return float(np.percentile(band_levels(sound, 5000, 7500), 25))


def music_level(sound: np.ndarray) -> float:
    """It shows whether a model got rid of the hiss by falling silent."""
    return float(np.median(band_levels(sound, 50, 2000)))


def threshold(clean: Sequence[np.ndarray], hissing: Sequence[np.ndarray]) -> float:
    """Halfway between the two kinds' median levels."""
    return float(np.mean([np.median([hiss_level(sound) for sound in kind]) for kind in (clean, hissing)]))
