"""A small generated corpus: each track plays its own few notes on one of four instruments, under random drums.

The notes can be predicted from the rest of a clip and the drums cannot, so there is something to learn to ignore.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ...media.audio import write_audio
from ...seeds import generator

RATE, SECONDS, TRACKS = 16_000, 4, 96
_HARMONICS = np.arange(1, 9)
# The level of each harmonic, and how fast a note dies away, per second.
INSTRUMENTS = {
    "flute": (1 / _HARMONICS**3.0, 1.0),
    "reed": (_HARMONICS % 2 / _HARMONICS, 1.0),
    "strings": (1 / _HARMONICS, 0.0),
    "bell": (1 / _HARMONICS**1.5, 12.0),
}


def _track(rng: np.random.Generator, instrument: str) -> np.ndarray:
    levels, decay = INSTRUMENTS[instrument]
    root, time = rng.uniform(45, 74), np.arange(int(RATE * rng.uniform(0.12, 0.4))) / RATE
    envelope = np.exp(-decay * time) * np.minimum(1, 100 * np.minimum(time, time[-1] - time))
    notes = []
    for _ in range(RATE * SECONDS // len(time) + 1):
        hertz = 440 * 2 ** ((root + rng.choice([0, 0, 4, 7]) - 69) / 12)
        notes.append(
            rng.uniform(0.05, 0.3) * envelope * (levels @ np.sin(2 * np.pi * hertz * _HARMONICS[:, None] * time))
        )
    return np.concatenate(notes)[: RATE * SECONDS] + _drums(rng) + rng.normal(0, 0.002, RATE * SECONDS)


def _drums(rng: np.random.Generator) -> np.ndarray:
    """Short bursts of noise, each in a band of its own."""
    hits, length = SECONDS * 25, RATE // 25
    octaves = np.log2(np.fft.rfftfreq(length, 1 / RATE).clip(min=1))
    bands = np.exp(-(((octaves - rng.uniform(7, 13, (hits, 1))) / 0.3) ** 2))
    bursts = np.fft.irfft(np.fft.rfft(rng.normal(size=(hits, length))) * bands) * np.hanning(length)
    return (bursts * rng.uniform(0, 0.5, (hits, 1))).ravel()


def write(folder: Path) -> dict[str, dict[str, Any]]:
    """Write the data, and return the specs that train on it, by file name and in order."""
    (folder / "audio").mkdir(parents=True)
    rows = ["path,label"]
    for number in range(TRACKS):
        instrument = list(INSTRUMENTS)[number % len(INSTRUMENTS)]
        name = f"audio/{instrument}-{number:02d}.wav"
        write_audio(folder / name, _track(generator("track", number), instrument), RATE)
        rows.append(f"{name},{instrument}")
    (folder / "tracks.csv").write_text("\n".join(rows) + "\n")
    return {"run.yaml": {"name": "first-encoder", "data": {"train": "tracks.csv"}}}
