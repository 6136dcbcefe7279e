"""Which files a run keeps from training, where its spec names no data for validation."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np

from ..seeds import seed_of
from .corpus import BY_CONTENT, Example, Examples, Split, lines_of

_MARKS = np.dtype([("recording", np.int64), ("lot", np.int64), ("is_content", bool)])


def held_out(names: Collection[str], share: float, most: int, fewest: int = 0) -> set[str]:
    """At least one and never all. The choice depends on the names alone, so all seeds meet one test."""
    return set(sorted(names, key=_lot)[: _how_many(len(names), share, most, fewest)])


def hold_out(splits: Sequence[Split], share: float, most: int, fewest: int = 0) -> tuple[list[Split], list[Split]]:
    """Divide each source by file. What one holds out all do, since two may list the same file or hold copies of it."""
    marks = [np.fromiter(map(_marks, split.examples), _MARKS) for split in splits]
    chosen, contents = [], [np.zeros(0, np.int64)]
    for split, own in zip(splits, marks, strict=True):
        if split.held_out is not None:
            chosen.append(own["recording"][split.held_out])
            continue
        lots = np.unique(own["lot"])
        drawn = own[np.isin(own["lot"], lots[: _how_many(len(lots), share, most, fewest)])]
        chosen.append(drawn["recording"])
        contents.append(drawn["lot"][drawn["is_content"]])
    held = np.concatenate(chosen + [own["recording"][np.isin(own["lot"], np.concatenate(contents))] for own in marks])

    def side(is_held: bool) -> list[Split]:
        taken = (np.isin(own["recording"], held) == is_held for own in marks)
        return [_part(split, wanted) for split, wanted in zip(splits, taken, strict=True) if wanted.any()]

    return side(False), side(True)


def _lot(group: str) -> int:
    return seed_of("split", group)


def _how_many(groups: int, share: float, most: int, fewest: int) -> int:
    return min(max(1, round(share * groups), min(fewest, groups // 3)), most, groups - 1)


def _marks(example: Example) -> tuple[int, int, bool]:
    """Hashes stand for the names, of which there may be millions."""
    recording = next((file.uri for file in example.entry.files.values()), example.id), example.part
    return seed_of(ascii(recording)), _lot(example.group), example.group.startswith(BY_CONTENT)


def _part(split: Split, wanted: np.ndarray) -> Split:
    examples = Examples(split.examples[0].entry.source)
    examples.lines.extend(compress(lines_of(split.examples), wanted))
    return Split(split.name, examples)
