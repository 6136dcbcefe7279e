"""Lists passages of the music, for the comparison of codecs. The manifests point into the Ogg files as they are."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

import music
import soundfile

CLIP = 2.56  # seconds: 32 of Mimi's frames, or 256 log-mel frames
PASSAGE = 8 * CLIP
CLIPS_PER_TRACK = 16


def every_second_passage(seconds: float) -> Iterator[tuple[float, float]]:
    """Half of a track, since encoding takes a good part of the example's time."""
    return ((number * PASSAGE, PASSAGE) for number in range(0, int(seconds / PASSAGE), 2))


def spread_clips(seconds: float) -> Iterator[tuple[float, float]]:
    """Evenly, and away from the track's silent ends."""
    return ((seconds * number / (CLIPS_PER_TRACK + 1), CLIP) for number in range(1, CLIPS_PER_TRACK + 1))


def write(name: str, tracks: Iterable[Path]) -> Path:
    """The manifest's `group` makes the scores' intervals resample whole tracks."""
    cut = every_second_passage if name == "train" else spread_clips
    rows = [
        [track.relative_to(music.DATA), f"{start:.2f}", f"{length:.2f}", track.stem]
        for track in tracks
        for start, length in cut(soundfile.info(track).duration)
    ]
    with (path := music.DATA / f"passages-{name}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["audio", "offset", "duration", "group"], *rows])
    return path


def prepare() -> dict[str, Path]:
    """Whole tracks go to one of three manifests. `test` is used for nothing but the reported figures."""
    found = music.tracks()
    splits = {"test": found[1::3], "validation": found[2::6]}
    splits["train"] = [track for track in found if not any(track in held for held in splits.values())]
    return {name: write(name, tracks) for name, tracks in splits.items()}
