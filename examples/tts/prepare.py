"""Fetch Asterisk's spoken digits from Debian, and join them into strings, of which no two are the same.

The recordings are by Allison Smith, under CC BY-SA 3.0.
"""

import json
import random
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

DATA = Path(__file__).resolve().parent / "data"
WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
STRINGS = {"test": 60, "validation": 30, "train": 700}
LENGTHS = (3, 4, 5)
RATE = 8000


def fetch() -> list[np.ndarray]:
    """Each digit, without the silence at its ends."""
    with TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", "asterisk-core-sounds-en-wav"], cwd=scratch, check=True)
        subprocess.run(["dpkg-deb", "-x", next(Path(scratch).glob("*.deb")), scratch], check=True)
        folder = Path(scratch, "usr/share/asterisk/sounds/en_US_f_Allison/digits")
        sounds = [soundfile.read(folder / f"{digit}.wav")[0] for digit in range(10)]
    louds = [np.flatnonzero(abs(sound) > 0.01 * abs(sound).max()) for sound in sounds]
    return [sound[loud[0] : loud[-1] + 1] for sound, loud in zip(sounds, louds, strict=True)]


def prepare() -> None:
    if all((DATA / f"{split}.jsonl").exists() for split in STRINGS):
        return
    sounds, draws, used = fetch(), random.Random(0), set()
    (DATA / "clips").mkdir(parents=True, exist_ok=True)
    for split, count in STRINGS.items():
        rows = []
        while len(rows) < count:
            digits = tuple(draws.choices(range(10), k=draws.choice(LENGTHS)))
            if digits not in used:
                used.add(digits)
                audio = f"clips/{''.join(map(str, digits))}.wav"
                soundfile.write(DATA / audio, np.concatenate([sounds[digit] for digit in digits]), RATE)
                rows.append(json.dumps({"audio": audio, "text": " ".join(WORDS[digit] for digit in digits)}) + "\n")
        (DATA / f"{split}.jsonl").write_text("".join(rows))


if __name__ == "__main__":
    prepare()
