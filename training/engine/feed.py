"""This rank's micro-batches, loaded ahead of the step."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.documents import storable
from dalsegno.errors import DalSegnoError
from dalsegno.spec.schedules import progress
from dalsegno.wire.journal import BatchItem, SourceReport

from ..data.corpus import Corpus
from ..data.datasets import Slot, Taken
from ..data.order import Pick, TrainingOrder, validation_picks
from ..parallel.world import World
from ..seeds import seed_of
from .loaders import CAN_FORK, LoaderDied, Loaders, NotLoaded, Ticket
from .method import AnyMethod

MOST_STEPS = 2**31 - 1  # the service keeps a step in a 32-bit column
MOST_AHEAD = 128  # micro-batches, each of which holds two file descriptors while it waits
RESTARTS = 3  # of a rank's loaders, in one attempt


class MicroBatch(NamedTuple):
    batch: Any
    dataset: int
    counts: Mapping[str, float]
    seed: int  # of torch's generator, for dropout and the like
    weight: float = 1.0  # 0 for the filler of a rank that is left short, which must still join the collectives


class Order(NamedTuple):
    """All that a micro-batch follows from."""

    pick: Pick
    seed: int
    is_training: bool
    number: int
    progress: float

    def slot(self, taken: list[Taken] | None = None) -> Slot:
        return Slot(np.random.default_rng(self.seed), self.is_training, self.number, self.progress, taken)


def map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _steps_in(epochs: float, steps_per_epoch: float) -> int:
    if epochs * steps_per_epoch > MOST_STEPS:
        raise DalSegnoError(
            f"train.epochs: {epochs:g} epochs of {steps_per_epoch:g} steps are more than the {MOST_STEPS:,} steps "
            "that a run may have; lower it"
        )
    return math.ceil(epochs * steps_per_epoch)


class Feed:
    def __init__(self, method: AnyMethod, corpus: Corpus, world: World) -> None:
        self._method, self._world, self._train = method, world, method.spec.train
        self.training_sets = method.datasets(corpus.train, training=True)
        self.validation_sets = method.datasets(corpus.validation, training=False)
        self._order = TrainingOrder(self.training_sets, method.spec.seed, method.spec.data.shuffle)
        self._validation = validation_picks(self.validation_sets, self._train.validation_batches)
        self.steps_per_epoch = self._order.slots_per_epoch / self._train.micro_batches
        self.total_steps: int = self._train.steps or _steps_in(self._train.epochs, self.steps_per_epoch)
        self.horizon: int = method.spec.optimizer.decay_steps or self.total_steps
        self._loaders: Loaders[Order, MicroBatch] | None = None
        self._pinning = ThreadPoolExecutor(1, "pinning")
        self._has_stood_in, self._restarts = False, 0

    def start_loaders(self, count: int) -> None:
        """Without them each micro-batch is loaded in this process, when it is asked for."""
        if count and CAN_FORK:
            self._method.prepared.flush()  # or each loader would write the same part
            self._loaders = Loaders(self._load, count)

    def close(self) -> None:
        if self._loaders:
            self._loaders.close()
        self._loaders = None
        self._pinning.shutdown(cancel_futures=True)

    def validated_items(self) -> list[tuple[int, list[int]]]:
        """For each validation set, its size and the items that a validation takes, however they are batched."""
        return [
            (len(dataset), sorted(item for own, items in self._validation if own == number for item in items))
            for number, dataset in enumerate(self.validation_sets)
        ]

    def describe(self) -> list[SourceReport]:
        picked = np.bincount([dataset for dataset, _ in self._validation]) / len(self._validation)
        return [
            SourceReport.model_validate(
                {"name": dataset.name, "split": split, "examples": len(dataset), "share": share}
            )
            for split, datasets, shares in (
                ("train", self.training_sets, self._order.shares),
                ("validation", self.validation_sets, picked),
            )
            for dataset, share in zip(datasets, shares, strict=True)
        ]

    def steps(self, first: int, last: int) -> Iterator[list[MicroBatch]]:
        """This rank's slots of each step: its own number, that plus the world size, and so on."""
        slots, rank, size = self._train.micro_batches, self._world.rank, self._world.size
        mine = range(rank, slots, size)
        orders = (self._order_training(step, index) for step in range(first, last + 1) for index in mine)
        loaded = self._ahead(orders, 2 * len(mine))
        for _ in range(first, last + 1):
            batches = [next(loaded) for _ in mine]
            yield batches + [batches[-1]._replace(weight=0.0)] * (math.ceil(slots / size) - len(mine))

    def validation(self) -> Iterator[MicroBatch]:
        count, size = len(self._validation), self._world.size
        numbers = range(self._world.rank, math.ceil(count / size) * size, size)
        loaded = self._ahead((self._order_validation(number % count) for number in numbers), 4)
        for number, micro_batch in zip(numbers, loaded, strict=True):
            yield micro_batch._replace(weight=float(number < count))

    def list_step(self, step: int, decoded: bool) -> list[BatchItem]:
        """The examples in all of a step's slots, whichever ranks take them. It loads them once more to find out."""
        items = []
        for index in range(self._train.micro_batches):
            taken: list[Taken] = []
            number, picked = (order := self._order_training(step, index)).pick
            self.training_sets[number].load(picked, order.slot(taken))
            items += [
                BatchItem(
                    slot=index,
                    source=self.training_sets[number].name,
                    example=storable(one.example),
                    file=storable(one.file),
                    offset=one.offset,
                    length=one.length,
                    unit=one.unit,
                    decoded=storable(one.decoded()) if decoded else None,
                )
                for one in taken
            ]
        return items

    def _order_training(self, step: int, index: int) -> Order:
        number = (step - 1) * self._train.micro_batches + index
        seed = seed_of(self._method.spec.seed, "slot", step, index)
        return Order(self._order[number], seed, True, number, progress(step, self.horizon))

    def _order_validation(self, number: int) -> Order:
        return Order(self._validation[number], seed_of("validation", number), False, number, 1.0)

    def _load(self, order: Order) -> MicroBatch:
        dataset, items = order.pick
        batch = (self.training_sets if order.is_training else self.validation_sets)[dataset].load(items, order.slot())
        return MicroBatch(batch, dataset, self._method.counts(batch), order.seed)

    def _ahead(self, orders: Iterable[Order], depth: int) -> Iterator[MicroBatch]:
        waiting: deque[Callable[[], MicroBatch]] = deque()
        for order in orders:
            if loaders := self._loaders:
                waiting.append(partial(self._collect, order, loaders, self._arrival(loaders.order(order))))
            else:
                waiting.append(partial(self._load_here, order))
            if not loaders or len(waiting) > min(max(depth, 2 * len(loaders)), MOST_AHEAD):
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

    def _arrival(self, ticket: Ticket[MicroBatch]) -> Callable[[], MicroBatch]:
        """For a GPU a thread copies it into pinned memory meanwhile, for which it needs no lock."""
        if self._world.device.type != "cuda":
            return ticket.result
        return self._pinning.submit(lambda: self._pinned(ticket.result())).result

    def _collect(self, order: Order, loaders: object, arrival: Callable[[], MicroBatch]) -> MicroBatch:
        """What a loader fails on is loaded here, so an error is raised as itself and with its own traceback."""
        try:
            return arrival()
        except LoaderDied:
            if loaders is self._loaders:
                self._replace_loaders()
            reason = None
        except NotLoaded as error:
            reason = str(error)
        micro = self._load_here(order)
        if reason and not self._has_stood_in:
            self._has_stood_in = True
            print(f"the rank loads what its loaders cannot, while its steps wait; they met {reason}", flush=True)
        return micro

    def _replace_loaders(self) -> None:
        assert self._loaders is not None
        count, self._restarts = len(self._loaders), self._restarts + 1
        self._loaders.close()
        self._loaders = None
        if self._restarts <= RESTARTS:
            self.start_loaders(count)
        outcome = "the rank has started new ones" if self._loaders else "from now on the rank loads between its steps"
        print(f"a loader has died; {outcome}. If memory is short, lower train.loader_workers", flush=True)

    def _load_here(self, order: Order) -> MicroBatch:
        return self._pinned(self._load(order))

    def _pinned(self, micro: MicroBatch) -> MicroBatch:
        if self._world.device.type != "cuda":
            return micro
        with torch.cuda.device(self._world.device):  # a new thread starts out on GPU 0
            return micro._replace(batch=map_tensors(micro.batch, Tensor.pin_memory))
