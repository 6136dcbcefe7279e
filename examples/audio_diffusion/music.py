"""Fetches real music and makes pairs of it: a clip as it is (chosen) and the same clip with hiss (rejected).

The music is the soundtrack of Endgame: Singularity, by Max McCracken (CC BY-SA 3.0), from Debian's singularity-music.
"""

import csv
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

DATA = Path(__file__).parent / "data"
RATE = 16_000
CLIP = 2 * 48 * 512  # samples: two of the model's clips
LOUDNESS = 0.1  # every clip is brought to this RMS
HISS_DB = (-26, -20)  # relative to the music


def tracks() -> list[Path]:
    unpacked = DATA / "package"
    if not unpacked.exists():
        DATA.mkdir(exist_ok=True)
        subprocess.run(["apt-get", "download", "singularity-music"], cwd=DATA, check=True)
        subprocess.run(["dpkg-deb", "-x", next(DATA.glob("singularity-music*.deb")), unpacked], check=True)
    return sorted(unpacked.rglob("*.ogg"), key=lambda path: path.name)


def clips_of(paths: Iterable[Path]) -> Iterator[tuple[str, np.ndarray]]:
    """Every second stretch of each track, unless it is nearly silent."""
    for path in paths:
        stereo, rate = soundfile.read(path, dtype="float32")
        music = soxr.resample(stereo.mean(1), rate, RATE)
        for start in range(0, len(music) - CLIP, 2 * CLIP):
            if (clip := music[start : start + CLIP]).std() > 0.005:
                yield path.stem, clip


def write_pairs(name: str, clips: Iterable[tuple[str, np.ndarray]]) -> Path:
    """From (track, clip). The manifest's `group` makes the scores' intervals resample whole tracks."""
    rng, rows = np.random.default_rng(list(name.encode())), []
    (DATA / name).mkdir(parents=True, exist_ok=True)
    for number, (track, clip) in enumerate(clips):
        clean = clip * LOUDNESS / clip.std()
        hissing = clean + rng.normal(0, LOUDNESS * 10 ** (rng.uniform(*HISS_DB) / 20), len(clean))
        rows.append([f"{name}/{number:04d}-clean.flac", f"{name}/{number:04d}-hiss.flac", track])
        for file, sound in zip(rows[-1], (clean, hissing), strict=False):
            soundfile.write(DATA / file, sound.clip(-1, 1), RATE)
    with (DATA / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["chosen", "rejected", "group"], *rows])
    return DATA / f"{name}.csv"


def read_pairs(name: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The clean clips, and the hissing ones."""
    with (DATA / f"{name}.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    clean, hissing = ([soundfile.read(DATA / row[side])[0] for row in rows] for side in ("chosen", "rejected"))
    return clean, hissing


def prepare() -> None:
    """Whole tracks go to one of three manifests. `test` is used for nothing but the reported figures."""
    found = tracks()
    splits = {"test": found[0::4], "validation": found[2::8]}
    splits["train"] = [path for path in found if not any(path in held for held in splits.values())]
    for name, paths in splits.items():
        if not (DATA / f"{name}.csv").exists():
            write_pairs(name, clips_of(paths))


if __name__ == "__main__":
    prepare()
