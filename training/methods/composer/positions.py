"""Musical time, read off the tokens one by one. Training and generation share this one scanner."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .vocabulary import BAR, DOWNBEAT, KINDS, MASK, METRES, SEP, STEPS_PER_BEAT, Kind, ids_of

TICKS_PER_QUARTER = 4 * STEPS_PER_BEAT  # fine enough for a step of any metre
INDEX, BAR_NUMBER, STEP, TICK = range(4)  # the columns of a scan
_POSITIONS = ids_of(Kind.POSITION)
_MOVES = np.isin(KINDS, (Kind.POSITION, Kind.BAR, Kind.TIMESIG, Kind.MASK, Kind.SEP))  # by token


class Scanner:
    """Gives a token's place from it and the tokens before it. To look ahead would leak the targets."""

    def __init__(self) -> None:
        self.index = self.bar = -1
        self.step = 0
        self.bar_steps = 0  # in the current bar, once its metre is known
        self._step_ticks = self._bar_tick = 0
        self._gap: tuple[int, int] | None = None  # the number and tick of the first bar that was cut out

    def read(self, token: int) -> tuple[int, int, int, int]:
        self.index += 1
        if token in _POSITIONS:
            self.step = token - DOWNBEAT
        elif token == BAR:
            self._bar_tick += self.bar_steps * self._step_ticks
            self.bar, self.step = self.bar + 1, 0
        elif token in METRES:
            count, beat = METRES[token]
            self.bar_steps, self._step_ticks = count * STEPS_PER_BEAT, 16 // beat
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
        moves = _MOVES[ids]
        places = np.array([self._place(), *map(self.read, ids[moves].tolist())], np.int64)[moves.cumsum()]
        places[:, INDEX], self.index = np.arange(first, first + len(ids)), first + len(ids) - 1
        return places
