"""The tokens: MidiTok's REMI as one stream, and tables that say what each id means.

A piece reads `Bar TimeSig Position Tempo Program Pitch Velocity Duration Program Pitch ... Position ... Bar ...`.
The vocabulary owes nothing to the data, so any model can go on to train on any corpus.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cache

import numpy as np
from miditok import REMI, TokenizerConfig

STEPS_PER_BEAT = 12  # holds both sixteenths and triplets; a beat is the metre's denominator
TEMPOS_PER_OCTAVE = 16
NUMERATORS = {4: range(1, 13), 8: range(1, 16), 16: range(1, 16)}  # by denominator

TOKENIZER = REMI(
    TokenizerConfig(
        special_tokens=["PAD", "BOS", "EOS", "MASK", "SEP"],
        pitch_range=(0, 127),
        drums_pitch_range=(0, 127),
        num_velocities=16,
        beat_res={(0, 4): STEPS_PER_BEAT, (4, 8): 4, (8, 16): 2},
        use_programs=True,
        use_time_signatures=True,
        time_signature_range={beat: list(counts) for beat, counts in NUMERATORS.items()},
        use_tempos=True,
        tempo_range=(30, 480),
        num_tempos=4 * TEMPOS_PER_OCTAVE + 1,
        log_tempos=True,
    )
)


class Kind(IntEnum):
    """Named as in MidiTok."""

    PAD = 0
    BOS = 1
    EOS = 2
    MASK = 3  # stands for the notes of a bar that was cut out
    SEP = 4  # the bars that were cut out follow
    BAR = 5
    TIMESIG = 6
    POSITION = 7
    TEMPO = 8
    PROGRAM = 9
    PITCH = 10
    PITCHDRUM = 11
    VELOCITY = 12
    DURATION = 13


NAMES: list[str] = sorted(TOKENIZER.vocab, key=TOKENIZER.vocab.get)
IDS = {name: token for token, name in enumerate(NAMES)}
KINDS = np.array([Kind[name.partition("_")[0].upper()] for name in NAMES], np.uint8)
IS_NOTE = np.isin(KINDS, (Kind.PITCH, Kind.PITCHDRUM))  # each note has one such token
PAD, BOS, EOS, MASK, SEP, BAR = (IDS[f"{name}_None"] for name in ("PAD", "BOS", "EOS", "MASK", "SEP", "Bar"))
DOWNBEAT, DRUMS = IDS["Position_0"], IDS["Program_-1"]
METRES = {IDS[f"TimeSig_{count}/{beat}"]: (count, beat) for beat, counts in NUMERATORS.items() for count in counts}


@cache
def ids_of(kind: Kind) -> range:
    """The ids of a kind lie together, and those of pitches, velocities, positions and tempos rise with the value."""
    found = np.flatnonzero(kind == KINDS)
    return range(found[0], found[-1] + 1)


def places(tokens: np.ndarray, kind: Kind) -> np.ndarray:
    """Where `tokens` are of this kind."""
    return (KINDS[tokens] == kind.value).nonzero()[0]
