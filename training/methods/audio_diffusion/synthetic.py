"""A small generated corpus: the codes set the notes and the text the instrument. A buzz follows from neither."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from ...media.audio import write_audio
from ...seeds import generator

RATE, CODE_SAMPLES, PITCHES = 16_000, 1024, 12
NOTES, CODES_PER_NOTE = 4, 4
CLIPS, PAIRS = 192, 96
_HARMONICS = np.arange(1, 5)
INSTRUMENTS = {"flute": 1 / _HARMONICS**3.0, "reed": _HARMONICS % 2 / _HARMONICS, "strings": 1 / _HARMONICS}


def _melody(rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
    """The sound, and the cells that describe it."""
    instrument, pitches = str(rng.choice(list(INSTRUMENTS))), rng.integers(PITCHES, size=NOTES)
    hertz = (220 * 2 ** (pitches / 8)).repeat(CODES_PER_NOTE * CODE_SAMPLES)
    phase = 2 * np.pi * hertz.cumsum() / RATE
    sound = rng.uniform(0.15, 0.25) * INSTRUMENTS[instrument] @ np.sin(_HARMONICS[:, None] * phase)
    cells = {"text": instrument, "semantic": pitches.repeat(CODES_PER_NOTE).tolist()}
    return sound + rng.normal(0, 0.001, len(sound)), cells


def _buzzing(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With the overtones of 120 Hz between 3 and 6 kHz."""
    hertz, time = np.arange(3000, 6000, 120)[:, None], np.arange(len(sound)) / RATE
    return sound + 0.01 * np.sin(2 * np.pi * (hertz * time + rng.random(hertz.shape))).sum(0)


def write(folder: Path) -> dict[str, dict[str, Any]]:
    """Write the data, and return the specs that train on it, by file name and in order."""
    (folder / "audio").mkdir(parents=True)

    def saved(name: str, sound: np.ndarray) -> str:
        write_audio(folder / "audio" / f"{name}.wav", sound, RATE)
        return f"audio/{name}.wav"

    clips, pairs = [], []
    for number in range(CLIPS):
        rng = generator("clip", number)
        sound, cells = _melody(rng)
        clips.append({"audio": saved(f"clip-{number:03d}", _buzzing(sound, rng) if number % 2 else sound), **cells})
    for number in range(PAIRS):
        rng = generator("pair", number)
        sound, cells = _melody(rng)
        chosen, rejected = saved(f"clean-{number:02d}", sound), saved(f"buzz-{number:02d}", _buzzing(sound, rng))
        pairs.append({"chosen": chosen, "rejected": rejected, **cells})
    for name, rows in (("clips.jsonl", clips), ("pairs.jsonl", pairs)):
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    return {
        "run.yaml": {
            "name": "first-generator",
            "data": {"train": "clips.jsonl"},
            "model": {"semantic": {"length": 12, "rate": RATE / CODE_SAMPLES, "vocabulary": PITCHES + 1}},
            "objective": {"loss": "denoise", "augmentation": {"semantic_drop": 0.2}},
        },
        "tune.yaml": {
            "name": "first-generator-tuned",
            "data": {"train": "pairs.jsonl"},
            "objective": {"loss": "ipo", "anchor": 1.0, "augmentation": {"semantic_drop": 0.2}},
            "optimizer": {"lr": 2e-4},
            "train": {"steps": 150, "micro_batch_size": 4, "validate_every": 50},
        },
    }
