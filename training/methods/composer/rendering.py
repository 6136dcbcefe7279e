"""A piece for the eye and for the ear: a piano roll, and a plain synthesiser that needs no sound font."""

from __future__ import annotations

import colorsys

import numpy as np
from PIL import Image, ImageDraw
from symusic import Note
from symusic.core import ScoreTick

from ...seeds import generator
from .pedal import held_ends

RATE = 22_050
RELEASE = 0.05  # seconds
_HARMONICS = np.arange(1, 7)
_STRUCK, _BOWED, _BLOWN = (_HARMONICS**-1.7, 2.5), (_HARMONICS**-1.2, 0.2), (_HARMONICS % 2 / _HARMONICS**1.3, 0.2)
# For each General MIDI family of eight programs: the level of each harmonic, and how fast a note dies away a second.
_VOICES = (
    *(_STRUCK, _STRUCK, _BLOWN, _STRUCK, _STRUCK, _BOWED, _BOWED, _BOWED),
    *(_BLOWN, _BLOWN, _BOWED, _BOWED, _BOWED, _STRUCK, _STRUCK, _STRUCK),
)


def synthesise(score: ScoreTick) -> np.ndarray:  # -> [samples] at RATE
    timed = _as_held(score).to("second")
    mix = np.zeros(int((timed.end() + 1) * RATE), np.float32)
    for track in timed.tracks:
        for note in track.notes:
            sound = _drum(note.pitch) if track.is_drum else _tone(note.pitch, note.duration, track.program)
            start = int(note.time * RATE)
            mix[start : start + len(sound)] += note.velocity / 127 * sound
    return mix * (0.9 / max(np.abs(mix).max(), 1.0))


def _as_held(score: ScoreTick) -> ScoreTick:
    """With the notes as long as the pedal lets them sound."""
    score = score.copy()
    for track in (track for track in score.tracks if len(track.pedals) and len(track.notes)):
        notes, presses = track.notes.numpy(), [(press.time, press.end) for press in track.pedals]
        ends = held_ends(notes["time"], notes["time"] + notes["duration"], notes["pitch"], presses)
        track.notes = Note.from_numpy(**notes | {"duration": (ends - notes["time"]).astype(np.int32)})
    return score


def _tone(pitch: int, seconds: float, program: int) -> np.ndarray:
    levels, decay = _VOICES[program // 8]
    time = np.arange(int((seconds + RELEASE) * RATE)) / RATE
    hertz = 440 * 2 ** ((pitch - 69) / 12) * _HARMONICS
    wave = (levels * (hertz < RATE / 2)) @ np.sin(2 * np.pi * hertz[:, None] * time)
    return wave * np.exp(-decay * time) * np.minimum(time / 0.005, (time[-1] - time) / RELEASE).clip(max=1)


def _drum(key: int) -> np.ndarray:
    time = np.arange(RATE // 4) / RATE
    if key in (35, 36):  # the bass drums
        return np.sin(2 * np.pi * 60 * time) * np.exp(-20 * time)
    return generator("drum", key).uniform(-0.6, 0.6, len(time)) * np.exp(-(60 if key in (42, 44) else 25) * time)


def piano_roll(score: ScoreTick, width: int = 1200, row: int = 6) -> Image.Image:
    """A colour for each program and grey for drums, over bar lines and a line at each C."""
    pitches = [note.pitch for track in score.tracks for note in track.notes] or [60]
    low, high = min(pitches) - 3, max(pitches) + 3
    image = Image.new("RGB", (width, (high - low + 1) * row), "white")
    pen, scale = ImageDraw.Draw(image), (width - 1) / max(score.end(), 1)
    for y in ((high - pitch + 1) * row for pitch in range(0, 128, 12)):
        pen.line((0, y, width, y), "#eeeeee")
    for x in (tick * scale for tick in score.get_downbeats()):
        pen.line((x, 0, x, image.height), "#cccccc")
    for track in score.tracks:
        hue = (0.6 + 0.382 * track.program) % 1
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0 if track.is_drum else 0.75, 0.7))
        for note in track.notes:
            left, top = note.time * scale, (high - note.pitch) * row
            pen.rectangle((left, top, max(left, note.end * scale - 2), top + row - 2), colour)
    return image
