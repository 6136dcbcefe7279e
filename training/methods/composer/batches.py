"""Lays examples out in rows, one or several to a row."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .positions import Scanner
from .vocabulary import MASK, PAD, SEP, Vocabulary

MOST_GROWTH = 1.1  # of a micro-batch's positions, and so its memory, by the padding of shorter rows


class Passage(NamedTuple):
    tokens: np.ndarray  # from BOS on; the last is only a target
    caption: np.ndarray | None = None  # [words, text_width]


class Inputs(NamedTuple):
    """`owners` number a row's examples from 1, with 0 for padding. None means that each row has just one."""

    tokens: Tensor  # [rows, length]
    positions: Tensor  # [rows, length, 4], as the scanner gives them
    owners: Tensor | None = None  # [rows, length]
    captions: Tensor | None = None  # [rows, words, text_width]
    caption_owners: Tensor | None = None  # [rows, words]


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor  # [rows, length]; PAD where there is no loss


def pack(sizes: Iterable[int], rows: int, length: int) -> Iterator[list[list[int]]]:
    """Micro-batches of the sizes' indices, by row. Each goes into the first row with room, or else opens a batch.

    Packing one of these micro-batches again gives the same rows, so an epoch's plan need not keep them.
    """
    batch: list[list[int]] = []
    free: list[int] = []
    for index, size in enumerate(sizes):
        row = next((row for row, room in enumerate(free) if room >= size), len(free))
        if row == rows:
            yield batch
            batch, free, row = [], [], 0
        if row == len(free):
            batch.append([])
            free.append(length)
        batch[row].append(index)
        free[row] -= size
    if batch:
        yield batch


def tighten(rows: list[list[Passage]], width: int) -> list[list[Passage]]:
    """The same passages in more and shorter rows, if that is less work for a model of this width.

    The fused kernels compute all of a masked row's attention, and of short passages nearly all of it is masked.
    """

    def positions(layout: list[list[Passage]]) -> tuple[int, int]:
        return len(layout), max(sum(len(passage.tokens) - 1 for passage in row) for row in layout)

    def work(layout: list[list[Passage]]) -> int:
        count, length = positions(layout)
        return count * length * (6 * width + length)  # a position's layers weigh as much as 6 × width keys

    passages = sorted(chain.from_iterable(rows), key=lambda passage: -len(passage.tokens))
    sizes = [len(passage.tokens) - 1 for passage in passages]
    layouts = [rows]
    for length in np.geomspace(sizes[0], positions(rows)[1], 8).round().astype(int).tolist():
        (shorter,) = pack(sizes, len(sizes), length)
        layouts.append([[passages[index] for index in row] for row in shorter])
    most = MOST_GROWTH * math.prod(positions(rows))
    return min((layout for layout in layouts if math.prod(positions(layout)) <= most), key=work)


def collate(rows: Sequence[Sequence[Passage]], vocabulary: Vocabulary) -> Batch:
    def lay_out(parts: Iterable[Sequence[np.ndarray]]) -> Tensor:
        return pad_sequence([torch.from_numpy(np.concatenate(row)) for row in parts], batch_first=True)

    def owners_of(parts: Iterable[Sequence[np.ndarray]]) -> Tensor:
        return lay_out([np.full(len(part), n) for n, part in enumerate(row, start=1)] for row in parts)

    tokens = [[passage.tokens[:-1] for passage in row] for row in rows]
    positions = lay_out([Scanner(vocabulary).scan(part) for part in row] for row in tokens)
    inputs = Inputs(lay_out(tokens), positions, owners_of(tokens) if max(map(len, rows)) > 1 else None)
    captions = [[passage.caption for passage in row if passage.caption is not None] for row in rows]
    if any(captions):
        inputs = inputs._replace(captions=lay_out(captions).float(), caption_owners=owners_of(captions))
    targets = lay_out([passage.tokens[1:] for passage in row] for row in rows)
    targets[(targets == MASK) | (targets == SEP)] = PAD  # where the gaps are is for the one who asks to say
    return Batch(inputs, targets)
