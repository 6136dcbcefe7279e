"""Persistent buffers that a forward pass changes, such as BatchNorm's statistics or a codebook.

Every micro-batch of a step finds them as the step did, whichever rank takes it and whatever ran there before.
The step then moves each by the mean of its micro-batches' changes; integers and booleans follow the first one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from .ties import names_of_tensors
from .world import World


class _Buffer:
    def __init__(self, places: list[tuple[nn.Module, str]]) -> None:
        self.places, self._tensor = places, getattr(*places[0])
        self.memory = self._tensor.data  # what a checkpoint reads; autograd does not count writes through it
        self.start = self.memory.clone()

    def now(self) -> Tensor:
        return getattr(*self.places[0]).detach()

    def rewind(self) -> None:
        """A module may have written to its buffer, to the buffer's `data`, or put another tensor in its place."""
        self._tensor.data = self.memory.copy_(self.start)
        for module, key in self.places:
            if getattr(module, key) is not self._tensor:
                setattr(module, key, self._tensor)

    def zeros(self) -> Tensor:
        is_real = self.start.is_floating_point()
        return torch.zeros_like(
            self.start, dtype=torch.promote_types(self.start.dtype, torch.float32 if is_real else torch.int64)
        )


class Buffers:
    """Only values show that a buffer has changed: neither BatchNorm nor a write to `data` tells autograd.

    So those that have never changed are compared once a step, and are left out of all the rest.
    """

    def __init__(self, model: nn.Module, recomputed: Sequence[nn.Module], world: World, slots: int) -> None:
        self._world, self._slots = world, slots
        parameters = dict(model.named_parameters())
        self._all = [
            _Buffer([(model.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2]) for name in names])
            for first, names in names_of_tensors(model).items()
            if first not in parameters
        ]
        self._recomputed = {module for block in recomputed for module in block.modules()}
        self._changes: dict[_Buffer, Tensor] = {}  # of those that are known to move, over this rank's slots

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        self.begin()
        yield
        self.rewind()

    def begin(self) -> None:
        for buffer in self._all:
            buffer.start.copy_(buffer.memory)
        for change in self._changes.values():
            change.zero_()

    def rewind(self) -> None:
        _rewind(self._all)

    def after_forward(self, slot: int) -> None:
        """A slot past the step's last is a filler, and counts for nothing."""
        for buffer, change in self._changes.items():
            now, start = buffer.now().to(change.dtype), buffer.start.to(change.dtype)
            if slot < (self._slots if change.is_floating_point() else 1):
                change += torch.where(now == start, 0, now - start)  # an infinity may stay as it is
        # A block that is recomputed must meet what it met the first time.
        _rewind(buffer for buffer in self._changes if buffer.places[0][0] in self._recomputed)

    def after_backward(self) -> None:
        _rewind(self._changes)

    def found_more(self) -> bool:
        """Whether, on any rank, a buffer has moved for the first time. If so the step's passes must be repeated."""
        still = [buffer for buffer in self._all if buffer not in self._changes]
        if not still:
            return False
        votes = self._world.sum(torch.stack([(buffer.now() != buffer.start).any() for buffer in still]))
        if not votes.any():
            return False
        moving = {*self._changes, *(buffer for buffer, vote in zip(still, votes.tolist(), strict=True) if vote)}
        self._changes = {buffer: buffer.zeros() for buffer in self._all if buffer in moving}
        self.rewind()
        return True

    def update(self) -> None:
        """All ranks must call it. A step that is skipped does not, and so leaves the buffers as they were."""
        for buffer, change in self._changes.items():
            self._world.add_up_on_device(change)
            mean = change / self._slots if change.is_floating_point() else change
            buffer.memory.copy_(buffer.start + mean)


def _rewind(buffers: Iterable[_Buffer]) -> None:
    for buffer in buffers:
        buffer.rewind()
