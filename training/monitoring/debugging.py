"""What `train.debug` adds to a run."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch import Tensor

from ..engine.feed import Feed
from ..engine.method import AnyMethod
from ..parallel.replica import Replica, local

DECODED_STEPS = 3


def print_batches(feed: Feed, first: int) -> None:
    for step in range(first, min(first + DECODED_STEPS, feed.total_steps + 1)):
        for item in feed.list_step(step, decoded=True):
            print(f"step {step}, micro-batch {item.slot}: {item.source}/{item.example} {item.crop}: {item.decoded}")


class ModuleNorms:
    """A module is a block, or else the second level of the model."""

    def __init__(self, method: AnyMethod, replica: Replica) -> None:
        blocks = set(method.blocks(replica.model))
        prefixes = [f"{name}." for name, module in replica.model.named_modules() if module in blocks]
        self._parameters: dict[str, list[Tensor]] = defaultdict(list)
        for name, parameter in replica.model.named_parameters():
            if parameter.requires_grad:
                owner = name.rpartition(".")[0] or name
                block = next((prefix[:-1] for prefix in prefixes if name.startswith(prefix)), None)
                self._parameters[block or ".".join(owner.split(".")[:2])].append(parameter)
        self.names = [f"grad_norm/{name}" for name in self._parameters]

    def squared(self) -> Tensor:  # -> [modules], of this rank's shards
        by_module = (
            [local(one).new_zeros(()) if one.grad is None else local(one.grad).norm() for one in parameters]
            for parameters in self._parameters.values()
        )
        return torch.stack([torch.stack(norms).double().square().sum() for norms in by_module])
