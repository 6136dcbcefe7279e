"""A small generated corpus: three voices sing strings of vowels, which the text spells.

A few clips are alike. They must stay so, since the releases' recorded losses were measured on these very clips.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from ...media.audio import write_audio
from ...seeds import generator

RATE, CLIPS, VOWEL_SECONDS = 16_000, 192, 0.16
PITCHES = (110, 165, 220)  # in Hz, one for each voice
FORMANTS = {"a": (800, 1250), "e": (450, 2000), "i": (280, 2600), "o": (480, 850), "u": (300, 650)}


def sing(text: str, pitch: float, rate: int = RATE) -> np.ndarray:
    time = np.arange(round(VOWEL_SECONDS * rate)) / rate
    harmonics = pitch * np.arange(1, 3800 // pitch)
    envelope = np.minimum(1, 100 * np.minimum(time, time[-1] - time))
    vowels = []
    for letter in text:
        levels = sum(1 / (1 + ((harmonics - formant) / 120) ** 2) for formant in FORMANTS[letter])
        vowel = levels @ np.sin(2 * np.pi * harmonics[:, None] * time)
        vowels.append(0.5 * envelope * vowel / np.abs(vowel).max())
    return np.concatenate(vowels)


def write(folder: Path) -> dict[str, dict[str, Any]]:
    """Write the data, and return the specs that train on it, by file name and in order."""
    (folder / "audio").mkdir(parents=True)
    with (folder / "clips.jsonl").open("w") as manifest:
        for number in range(CLIPS):
            rng = generator("vowels", number)
            text, name = "".join(rng.choice(list(FORMANTS), rng.integers(2, 6))), f"audio/{number:03d}.wav"
            write_audio(folder / name, sing(text, PITCHES[number % len(PITCHES)]), RATE)
            manifest.write(json.dumps({"audio": name, "text": text}) + "\n")
    sources = [
        {"name": "basic", "uri": "clips.jsonl", "layout": "basic", "weight": 3},
        {"name": "interleave", "uri": "clips.jsonl", "layout": "interleave", "weight": 1},
    ]
    return {"run.yaml": {"name": "first-voice", "data": {"train": sources}}}
