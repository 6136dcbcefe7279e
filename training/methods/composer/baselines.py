"""What the training data itself says: how predictable it is token by token, and which passages it holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .positions import STEP, Scanner
from .vocabulary import Vocabulary


class Bigram:
    """With Witten-Bell smoothing: the more kinds of follower a token has had, the more it leans on the unigrams."""

    def __init__(self, size: int) -> None:
        self._counts = np.zeros((size, size))

    def count(self, tokens: np.ndarray) -> None:
        np.add.at(self._counts, (tokens[:-1], tokens[1:]), 1)

    def nll(self) -> np.ndarray:  # -> [token, next token]
        unigrams = self._counts.sum(0) + 1
        followers = np.count_nonzero(self._counts, axis=1, keepdims=True).clip(min=1)
        smoothed = self._counts + followers * unigrams / unigrams.sum()
        return -np.log(smoothed / smoothed.sum(1, keepdims=True))


class CopyFinder:
    """For each of some pieces, the longest run of its notes that any piece shown so far has too.

    Notes are alike if they have the same pitch and step in the bar, whatever their instrument, velocity or length.
    """

    def __init__(self, pieces: Sequence[np.ndarray], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._pieces = [_spelled(piece, vocabulary) for piece in pieces]
        self.longest = [0] * len(pieces)

    def search(self, other: np.ndarray) -> None:
        text = _spelled(other, self._vocabulary)
        for number, piece in enumerate(self._pieces):
            start, best = 0, self.longest[number]
            while start + best < len(piece):  # only a run that beats the best so far is looked for
                if piece[start : start + best + 1] in text:
                    best += 1
                else:
                    start += 1
            self.longest[number] = best


def _spelled(tokens: np.ndarray, vocabulary: Vocabulary) -> str:
    """A character for each note, since Python searches strings fast."""
    is_note = vocabulary.is_note[tokens]
    steps = Scanner(vocabulary).scan(tokens)[is_note, STEP]
    return "".join(map(chr, tokens[is_note].astype(int) * vocabulary.options.bar_steps + steps))
