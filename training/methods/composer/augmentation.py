"""Augmenters. They work on the tokens, so they cost next to nothing and never change an example's length."""

from __future__ import annotations

import math

import numpy as np

from .spec import Augment
from .vocabulary import Kind, Vocabulary


def augment(
    example: np.ndarray, options: Augment, captioned: bool, rng: np.random.Generator, vocabulary: Vocabulary
) -> np.ndarray:
    example = example.copy()
    if options.captioned or not captioned:
        _shift(example, Kind.PITCH, options.transpose, rng, vocabulary)
        _shift(
            example,
            Kind.TEMPO,
            round(vocabulary.options.tempos_per_octave * math.log2(1 + options.tempo_stretch)),
            rng,
            vocabulary,
        )
    notes, levels = vocabulary.places(example, Kind.VELOCITY), vocabulary.ids_of(Kind.VELOCITY)
    jitter = rng.integers(-options.velocity_jitter, options.velocity_jitter + 1, len(notes))
    example[notes] = (example[notes] + jitter).clip(levels[0], levels[-1])
    return example


def _shift(example: np.ndarray, kind: Kind, most: int, rng: np.random.Generator, vocabulary: Vocabulary) -> None:
    """Move all tokens of a kind by one amount, drawn from those that keep them in their range."""
    found, ids = vocabulary.places(example, kind), vocabulary.ids_of(kind)
    if len(found):
        down, up = min(most, example[found].min() - ids[0]), min(most, ids[-1] - example[found].max())
        example[found] += rng.integers(-down, up + 1)
