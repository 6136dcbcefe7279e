"""What a method turns its examples into, so that the engine can order and load them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

Batch = TypeVar("Batch")
Plan = Sequence[Sequence[int]] | np.ndarray  # the items of each micro-batch


class Taken(NamedTuple):
    """What a micro-batch holds of one example."""

    example: str
    file: str
    offset: float | None  # None if it is taken whole
    length: float
    unit: str  # of both
    decoded: Callable[[], str]  # a line for people, of what the model gets


@dataclass(frozen=True)
class Slot:
    """One micro-batch's place in the run. It is the same on whichever rank it lands."""

    rng: np.random.Generator  # the source of every draw that `load` makes
    training: bool
    number: int  # slots before this one in the run, or in the validation set
    progress: float  # from 0 to 1 over the schedules' horizon; always 1 in validation
    taken: list[Taken] | None = None  # if someone wants to know, `load` appends to it, and draws no differently


class Dataset(ABC, Generic[Batch]):
    """Numbered items from one source. A micro-batch never mixes datasets, and metrics are kept for each."""

    def __init__(self, name: str, weight: float | None, batch_size: int) -> None:
        self.name = name
        self.weight = weight  # None: in proportion to its micro-batches an epoch
        self.batch_size = batch_size

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def load(self, items: Sequence[int], slot: Slot) -> Batch:
        """A NamedTuple or dict of CPU tensors. It may run in any process, and must leave torch's generator alone."""

    def plan(self, order: np.ndarray) -> Plan:
        """Cut one epoch's order of the items into micro-batches. Override it for packing or token budgets."""
        batches = -(-len(order) // self.batch_size)
        return np.resize(order, (batches, self.batch_size))  # the last one fills up from the start


AnyDataset = Dataset[Any]


def outline(values: np.ndarray) -> str:
    """Shape and range, for `Taken.decoded`."""
    if not values.size:
        return str(list(values.shape))
    rms = np.sqrt(np.square(values, dtype=np.float64).mean())
    return f"{list(values.shape)} from {values.min():.3g} to {values.max():.3g}, rms {rms:.3g}"


def abridged(text: str, most: int = 200) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
