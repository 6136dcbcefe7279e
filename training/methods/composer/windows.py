"""Cuts pieces into examples that each stand alone: they open with a bar line, the metre and the tempo."""

from __future__ import annotations

import math
from itertools import chain, pairwise

import numpy as np

from .spec import FRAMING
from .vocabulary import BAR, BOS, EOS, MASK, SEP, Kind, Vocabulary

_EVENTS = (Kind.PROGRAM, Kind.PEDAL)  # what a note and a press of the pedal begin with


def cut_points(bars: np.ndarray, length: int, room: int) -> np.ndarray:
    """Where a window may begin or end: at bar lines, and inside those bars that no window could hold."""
    edges = np.append(bars, length)
    inside = [
        np.linspace(edges[n], edges[n + 1], math.ceil((edges[n + 1] - edges[n]) / room) + 1).astype(int)
        for n in np.flatnonzero(np.diff(edges) > room)
    ]
    return np.unique(np.concatenate([edges, *inside])) if inside else edges


def consecutive(points: np.ndarray, room: int) -> list[tuple[int, int]]:
    """The start and stop of windows that are as long as they can be, and hold each token once."""
    edges = [int(points[0])]
    while edges[-1] < points[-1]:
        edges.append(int(points[np.searchsorted(points, edges[-1] + room, "right") - 1]))
    return list(pairwise(edges))


def random_crop(points: np.ndarray, room: int, rng: np.random.Generator) -> tuple[int, int]:
    """It is as long as it can be. Of the starts that reach the piece's end, only the first is drawn."""
    start = int(points[rng.integers(np.searchsorted(points, points[-1] - room) + 1)])
    return start, min(start + room, int(points[-1]))


def excerpt(piece: np.ndarray, start: int, stop: int, vocabulary: Vocabulary) -> np.ndarray:
    """`piece[start:stop]` as an example, never cutting a note in two.

    It ends with the token that comes next, or EOS. Otherwise no window's last bar would be seen to end.
    """
    start, stop = _event_at(piece, start, vocabulary), _event_at(piece, stop, vocabulary)
    body = piece[start:stop].tolist()
    if body[0] == BAR:
        metre, body = _latest(piece, start + 2, Kind.TIMESIG, vocabulary), body[2:]
    else:
        metre = _latest(piece, start, Kind.TIMESIG, vocabulary)
        if vocabulary.kinds[body[0]] in _EVENTS:
            body.insert(0, _latest(piece, start, Kind.POSITION, vocabulary))
    if body[:1] == [vocabulary.downbeat]:
        del body[0]
    if not body or vocabulary.kinds[body[0]] != Kind.TEMPO:
        body.insert(0, _latest(piece, start, Kind.TEMPO, vocabulary))
    return np.array([BOS, BAR, metre, vocabulary.downbeat, *body, piece[stop] if stop < len(piece) else EOS], np.int64)


def ending(piece: np.ndarray, most: int, vocabulary: Vocabulary) -> list[int]:
    """An example of at most `most` tokens that stops where `piece` does. It starts at a bar line if one is near."""
    earliest = max(0, len(piece) - most + FRAMING)
    bars = earliest + vocabulary.places(piece[earliest : (earliest + len(piece)) // 2 + 1], Kind.BAR)
    return excerpt(piece, bars[0] if len(bars) else earliest, len(piece), vocabulary)[:-1].tolist()


def without_leading_silence(piece: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    first_bar = vocabulary.places(piece[: vocabulary.is_note[piece].argmax()], Kind.BAR)[-1]
    return excerpt(piece, first_bar, len(piece), vocabulary)[1:-1].astype(piece.dtype)


def whole_bars(example: np.ndarray) -> list[list[int]]:
    """An excerpt's bars, but for a last one that it breaks off in."""
    edges = np.flatnonzero((example == BAR) | (example == EOS))
    return [example[start:stop].tolist() for start, stop in pairwise(edges)]


def question(bars: list[list[int]], gap: range) -> list[int]:
    """The bars, with only the bar line and metre of those in the gap, so that time runs on as it did."""
    return [BOS, *chain.from_iterable([*bar[:2], MASK] if n in gap else bar for n, bar in enumerate(bars)), SEP]


def cut_out(example: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """The example with a run of its bars moved to the end. It stays as it is unless a bar would be left."""
    bars = whole_bars(example)
    if len(bars) < 2:
        return example
    count = int(rng.integers(1, min(most, len(bars) - 1) + 1))
    first = int(rng.integers(len(bars) - count + 1))
    return np.array([*question(bars, range(first, first + count)), *chain(*bars[first : first + count]), EOS])


def around(gap: range, sizes: np.ndarray, room: int) -> range:
    """The gap and as many bars on each side as fit. An empty bar in it is expected to get as full as most are."""
    start, stop = gap.start, gap.stop
    room -= np.maximum(sizes[start:stop], np.median(sizes)).sum()
    while True:
        before = start, stop
        if start > 0 and sizes[start - 1] <= room:
            start, room = start - 1, room - sizes[start - 1]
        if stop < len(sizes) and sizes[stop] <= room:
            stop, room = stop + 1, room - sizes[stop]
        if (start, stop) == before:
            return range(start, stop)


def _event_at(piece: np.ndarray, index: int, vocabulary: Vocabulary) -> int:
    while index < len(piece) and vocabulary.kinds[piece[index]] not in (Kind.BAR, Kind.POSITION, *_EVENTS):
        index -= 1
    return index


def _latest(piece: np.ndarray, before: int, kind: Kind, vocabulary: Vocabulary) -> int:
    return int(piece[vocabulary.places(piece[:before], kind)[-1]])
