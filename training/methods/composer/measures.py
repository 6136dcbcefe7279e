"""What can be counted in one piece. A measure that does not apply, as a scale does not to drums, is left out."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from symusic.core import ScoreTick

from .midi import to_score
from .positions import BAR_NUMBER, STEP, Scanner
from .vocabulary import Kind, Vocabulary

SCALES = {"major": (0, 2, 4, 5, 7, 9, 11), "minor": (0, 2, 3, 5, 7, 8, 10)}
# How well listeners found each degree to fit a key (Krumhansl and Kessler, 1982).
PROFILES = {
    "major": (6.35, 2.23, 3.48, 2.33, 4.38, 4.09, 2.52, 5.19, 2.39, 3.66, 2.29, 2.88),
    "minor": (6.33, 2.68, 3.52, 5.38, 2.60, 3.53, 2.54, 4.75, 3.98, 2.69, 3.34, 3.17),
}
# Quarter notes a minute. The ranges overlap, as people's use of the words does.
TEMPO_WORDS = {
    "largo": (0, 66),
    "adagio": (55, 80),
    "andante": (72, 110),
    "moderato": (100, 125),
    "allegro": (115, 170),
    "vivace": (150, 185),
    "presto": (165, 1000),
    "slow": (0, 90),
    "moderate": (85, 125),
    "fast": (120, 1000),
}
TEMPO_TOLERANCE = 0.08  # around a tempo that is given as a number
_KEY = re.compile(r"\b(?!A (?:major|minor) key)([A-G])([#♯b♭]|[ -](?i:sharp|flat))?[ -]?((?i:major|minor))\b")
_BPM = re.compile(r"(\d+(?:\.\d+)?)[ -]*(?:bpm|beats (?:per|a) minute)", re.IGNORECASE)
_TEMPO_WORD = re.compile(rf"\b({'|'.join(TEMPO_WORDS)})\b", re.IGNORECASE)


class Key(NamedTuple):
    tonic: int  # a pitch class, from C
    mode: str


def measure(tokens: np.ndarray, vocabulary: Vocabulary, caption: str = "") -> dict[str, float]:
    score = to_score(tokens, vocabulary)
    notes = [(note.pitch, note.time, note.end) for track in score.tracks if not track.is_drum for note in track.notes]
    values = _rhythm(tokens, vocabulary)
    if notes:
        pitches, starts, ends = np.array(notes).T
        shares = np.bincount(pitches % 12, minlength=12) / len(notes)
        values["pitch_class_entropy"] = -(shares[shares > 0] * np.log2(shares[shares > 0])).sum()
        values["scale_consistency"] = max(
            np.roll(shares, -tonic)[list(scale)].sum() for tonic in range(12) for scale in SCALES.values()
        )
        sounding = np.cumsum(np.bincount(starts, minlength=ends.max() + 1) - np.bincount(ends))
        values["polyphony"] = sounding[sounding > 0].mean()
    if key := named_key(caption):
        values["key_match"] = bool(notes) and key == likeliest_key(np.bincount(pitches % 12, ends - starts, 12))
    if bounds := named_tempo(caption):
        values["tempo_match"] = bounds[0] <= _main_tempo(score) <= bounds[1]
    return values


def _rhythm(tokens: np.ndarray, vocabulary: Vocabulary) -> dict[str, float]:
    onsets = Scanner(vocabulary).scan(tokens)[vocabulary.is_note[tokens]]
    beat = vocabulary.options.steps_per_beat
    bars = []  # for each, whether a note begins at each of its steps
    for number, metre in enumerate(tokens[vocabulary.places(tokens, Kind.TIMESIG)]):
        steps = onsets[onsets[:, BAR_NUMBER] == number, STEP]
        bars.append(np.bincount(steps, minlength=vocabulary.metres[metre][0] * beat) > 0)
    values = {"empty_beat_rate": 1 - np.concatenate(bars).reshape(-1, beat).any(1).mean()}
    if alike := [one == other for one, other in pairwise(bars) if len(one) == len(other)]:
        values["groove_consistency"] = np.concatenate(alike).mean()
    return values


def likeliest_key(time_by_pitch_class: np.ndarray) -> Key:
    """The key whose profile correlates best."""
    profiles = {mode: (np.array(profile) - np.mean(profile)) / np.std(profile) for mode, profile in PROFILES.items()}
    keys = [Key(tonic, mode) for mode in PROFILES for tonic in range(12)]
    return max(keys, key=lambda key: np.roll(profiles[key.mode], key.tonic) @ time_by_pitch_class)


def named_key(caption: str) -> Key | None:
    if not (found := _KEY.search(caption)):
        return None
    letter, accidental, mode = found[1], (found[2] or "").strip(" -").lower(), found[3].lower()
    shift = 0 if not accidental else 1 if accidental in ("#", "♯", "sharp") else -1
    return Key((SCALES["major"]["CDEFGAB".index(letter)] + shift) % 12, mode)


def named_tempo(caption: str) -> tuple[float, float] | None:
    """The range of tempos that would suit the caption."""
    if found := _BPM.search(caption):
        return float(found[1]) * (1 - TEMPO_TOLERANCE), float(found[1]) * (1 + TEMPO_TOLERANCE)
    return TEMPO_WORDS[found[1].lower()] if (found := _TEMPO_WORD.search(caption)) else None


def _main_tempo(score: ScoreTick) -> float:
    """The one that holds for the longest stretch."""
    stretches = np.diff([tempo.time for tempo in score.tempos], append=score.end())
    return score.tempos[int(stretches.argmax())].qpm
