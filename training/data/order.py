"""Which items are in which slot: a pure function of the seed, whatever the number of ranks."""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, zip_longest

import numpy as np

from ..seeds import generator
from .datasets import AnyDataset, Plan

Pick = tuple[int, list[int]]  # a dataset's number, and items of it


def interleave(shares: Sequence[float], slot: int) -> tuple[int, int]:
    """The dataset that fills `slot`, and how many slots it filled before.

    Dataset d has its kth turn at the time (k + ½) / share, and slots follow the order of those times.
    So every stretch of the run has the stated mixture, and any slot is found without the ones before it.
    """
    earlier = max(0, slot - len(shares))
    turns = [int(earlier * share + 0.5) for share in shares]
    upcoming = [((turn + 0.5) / share, d) for d, (turn, share) in enumerate(zip(turns, shares, strict=True))]
    heapq.heapify(upcoming)
    for _ in range(slot - sum(turns)):
        d = upcoming[0][1]
        turns[d] += 1
        heapq.heapreplace(upcoming, ((turns[d] + 0.5) / shares[d], d))
    return upcoming[0][1], turns[upcoming[0][1]]


class Cycle:
    """One dataset's micro-batches, epoch after epoch."""

    def __init__(self, dataset: AnyDataset, seed: int, shuffle: bool) -> None:
        self._dataset, self._seed, self._shuffle = dataset, seed, shuffle
        self._plan = lru_cache(2)(self._make_plan)  # two, since a step may be listed while later ones are loaded
        self.first_epoch = len(self._plan(0))
        self._starts = [0, self.first_epoch]  # epochs of token budgets differ in length

    def _make_plan(self, epoch: int) -> Plan:
        order = np.arange(len(self._dataset))
        if self._shuffle:
            generator(self._seed, "epoch", self._dataset.name, epoch).shuffle(order)
        return self._dataset.plan(order)

    def __getitem__(self, turn: int) -> list[int]:
        while self._starts[-1] <= turn:
            self._starts.append(self._starts[-1] + len(self._plan(len(self._starts) - 1)))
        epoch = bisect_right(self._starts, turn) - 1
        return [int(item) for item in self._plan(epoch)[turn - self._starts[epoch]]]


class TrainingOrder:
    def __init__(self, datasets: Sequence[AnyDataset], seed: int, shuffle: bool) -> None:
        self._cycles = [Cycle(dataset, seed, shuffle) for dataset in datasets]
        weights = [dataset.weight or cycle.first_epoch for dataset, cycle in zip(datasets, self._cycles, strict=True)]
        self.shares = [weight / sum(weights) for weight in weights]
        self.slots_per_epoch = sum(cycle.first_epoch for cycle in self._cycles)

    def __getitem__(self, slot: int) -> Pick:
        dataset, turn = interleave(self.shares, slot)
        return dataset, self._cycles[dataset][turn]


def validation_picks(datasets: Sequence[AnyDataset], most: int) -> list[Pick]:
    """A fixed subset that takes the datasets in turn, with at least one micro-batch of each and no item twice."""
    columns = []
    for number, dataset in enumerate(datasets):
        order = generator("validation", dataset.name).permutation(len(dataset))
        seen: set[int] = set()
        column = []
        for planned in dataset.plan(order)[:most]:
            items = [item for item in dict.fromkeys(map(int, planned)) if item not in seen]
            seen.update(items)
            column.append((number, items))
        columns.append(column)
    in_turn = (pick for row in zip_longest(*columns) for pick in row if pick and pick[1])
    return list(islice(in_turn, max(most, len(datasets))))
