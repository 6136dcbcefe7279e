"""Musical time, read off the tokens one by one. Training and generation share this one scanner."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .vocabulary import BAR, MASK, SEP, Vocabulary

# The columns of a scan. A tick is the finest step of any metre: that of a beat of one sixteenth.
INDEX, BAR_NUMBER, STEP, TICK = range(4)


class Scanner:
    """Gives a token's place from it and the tokens before it. To look ahead would leak the targets."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.index = self.bar = -1
        self.step = 0
        self.bar_steps = 0  # in the current bar, once its metre is known
        self._step_ticks = self._bar_tick = 0
        self._gap: tuple[int, int] | None = None  # the number and tick of the first bar that was cut out

    def read(self, token: int) -> tuple[int, int, int, int]:
        vocabulary = self.vocabulary
        self.index += 1
        if token in vocabulary.positions:
            self.step = token - vocabulary.downbeat
        elif token == BAR:
            self._bar_tick += self.bar_steps * self._step_ticks
            self.bar, self.step = self.bar + 1, 0
        elif token in vocabulary.metres:
            count, beat = vocabulary.metres[token]
            self.bar_steps, self._step_ticks = count * vocabulary.options.steps_per_beat, 16 // beat
        elif token == MASK:
            self._gap = self._gap or (self.bar, self._bar_tick)
        elif token == SEP and self._gap:  # time goes back, so the answer lies where it belongs among the other bars
            self.bar, self._bar_tick = self._gap[0] - 1, self._gap[1]
            self.step = self.bar_steps = 0
        return self._place()

    def _place(self) -> tuple[int, int, int, int]:
        return self.index, max(self.bar, 0), self.step, self._bar_tick + self.step * self._step_ticks

    def scan(self, tokens: Sequence[int] | np.ndarray) -> np.ndarray:  # -> [tokens, 4]
        """As `read` gives them. Most tokens are those of notes, and stand where the one before them does."""
        ids, first = np.asarray(tokens, np.int64), self.index + 1
        moves = self.vocabulary.moves[ids]
        places = np.array([self._place(), *map(self.read, ids[moves].tolist())], np.int64)[moves.cumsum()]
        places[:, INDEX], self.index = np.arange(first, first + len(ids)), first + len(ids) - 1
        return places
