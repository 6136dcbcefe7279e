"""The tokens: MidiTok's REMI as one stream, and tables that say what each id means.

A piece reads `Bar TimeSig Position Tempo Program Pitch Velocity Duration Program Pitch ... Position ... Bar ...`,
with a `Pedal Duration` for each press if the pedal has tokens. The vocabulary follows from `model.vocabulary` and owes
nothing to the data, so any model can go on to train on any corpus.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cache

import numpy as np
from miditok import REMI, TokenizerConfig

from .spec import NUMERATORS, TEMPO_RANGE, Tokens

PAD, BOS, EOS, MASK, SEP, BAR = range(6)  # in every vocabulary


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
    PEDAL = 14


class Vocabulary:
    def __init__(self, options: Tokens) -> None:
        self.options, self.tokenizer = options, _tokenizer(options)
        self.ids: dict[str, int] = self.tokenizer.vocab
        self.names = sorted(self.ids, key=self.ids.__getitem__)
        self.kinds = np.array([Kind[name.partition("_")[0].upper()] for name in self.names], np.uint8)
        self.is_note = self.is_of(Kind.PITCH, Kind.PITCHDRUM)  # each note has one such token
        self.moves = self.is_of(Kind.POSITION, Kind.BAR, Kind.TIMESIG, Kind.MASK, Kind.SEP)  # in musical time
        self.positions = self.ids_of(Kind.POSITION)
        self.downbeat, self.drums = self.positions[0], self.ids["Program_-1"]
        self.metres = {
            self.ids[f"TimeSig_{count}/{beat}"]: (count, beat)
            for beat, counts in NUMERATORS.items()
            for count in counts
        }

    def __len__(self) -> int:
        return len(self.names)

    def is_of(self, *kinds: Kind) -> np.ndarray:  # -> [vocabulary]
        return np.isin(self.kinds, kinds)

    def ids_of(self, kind: Kind) -> range:
        """A kind's ids lie together, and those of pitches, velocities, positions and tempos rise with the value."""
        found = np.flatnonzero(self.kinds == kind.value)
        return range(found[0], found[-1] + 1)

    def places(self, tokens: np.ndarray, kind: Kind) -> np.ndarray:
        """Where `tokens` are of this kind."""
        return (self.kinds[tokens] == kind.value).nonzero()[0]


@cache
def vocabulary_of(options: Tokens) -> Vocabulary:
    return Vocabulary(options)


def _tokenizer(options: Tokens) -> REMI:
    config = TokenizerConfig(
        special_tokens=["PAD", "BOS", "EOS", "MASK", "SEP"],
        pitch_range=(0, 127),
        drums_pitch_range=(0, 127),
        num_velocities=options.velocities,
        beat_res=options.lengths_per_beat,
        use_programs=True,
        use_time_signatures=True,
        time_signature_range={beat: list(counts) for beat, counts in NUMERATORS.items()},
        use_tempos=True,
        tempo_range=TEMPO_RANGE,
        num_tempos=options.tempos,
        log_tempos=True,
        use_sustain_pedals=options.pedal == "tokens",
        sustain_pedal_duration=options.pedal == "tokens",  # so that no window depends on a press in the one before
    )
    return REMI(config)
