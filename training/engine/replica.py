"""This rank's copy or shard of the model. Parallelism is applied here, from outside, to a plain model."""

from __future__ import annotations

import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from .building import materialize
from .method import AnyMethod, Weights
from .tensors import Shard
from .world import World


def autocast(precision: str, device: torch.device) -> torch.autocast:
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    enabled = precision == "bf16" or (precision == "auto" and has_bf16)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def local(tensor: Tensor) -> Tensor:
    """The part of a tensor that this rank holds, sharing its memory."""
    with torch.no_grad():
        return (tensor.to_local() if isinstance(tensor, DTensor) else tensor).detach()


class Objective(nn.Module):
    """Makes a method's loss one `forward`, which is all that DDP and FSDP can wrap."""

    def __init__(self, method: AnyMethod, model: nn.Module) -> None:
        super().__init__()
        self.method, self.model = method, model
        in_blocks = {module for block in method.blocks(model) for module in block.modules()}
        self._may_idle = [module for module in model.modules() if method.has_idle_weights and module not in in_blocks]

    def forward(self, batch: Any) -> Tensor:  # -> [terms]
        with autocast(self.method.spec.train.precision, self.method.device):
            sums = self.method.sums(self.model, batch)
        values = torch.stack(
            [
                sums[name].float() if weight else sums[name].detach().float()
                for name, weight in self.method.terms.items()
            ]
        )
        if self._may_idle and self.training:
            # Ranks that use different parameters make DDP hang and FSDP mix up gradients without a word.
            # So every parameter gets a gradient on every rank, zero if need be.
            corners = [
                p.flatten()[0] for module in self._may_idle for p in module.parameters(recurse=False) if p.requires_grad
            ]
            values = values + 0 * torch.stack(corners).sum()
        return values


class Replica:
    def __init__(self, method: AnyMethod, world: World, weights: Weights | None) -> None:
        self._world = world
        self.sharded = method.spec.train.parallel == "fsdp" and world.size > 1
        shard = None
        if self.sharded:
            mesh = init_device_mesh(world.device.type, (world.size,))
            shard = partial(fully_shard, mesh=mesh, reshard_after_forward=True)
        self.model: nn.Module = materialize(method, weights, shard)
        self._objective = Objective(method, self.model)
        self._wrapped: nn.Module = self._objective
        if shard:
            shard(self._objective)
        elif world.size > 1:
            # Every rank built the same bits, so nothing needs a broadcast. torch 2.13 renames the option for that.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._wrapped = DistributedDataParallel(
                    self._objective, broadcast_buffers=False, init_sync=False, gradient_as_bucket_view=True
                )

    def shards(self) -> dict[str, Shard]:
        """Parameters and persistent buffers, sharing the model's memory."""
        return {name: self._shard(tensor) for name, tensor in self.model.state_dict().items()}

    def _shard(self, tensor: Tensor) -> Shard:
        if not isinstance(tensor, DTensor):
            return Shard(local(tensor))
        rows = tensor.shape[0]
        each = -(-rows // self._world.size)  # FSDP cuts the first axis as torch.chunk does
        return Shard(local(tensor), (min(self._world.rank * each, rows), rows))

    def accumulate(self, batch: Any, scales: Tensor, last: bool) -> Tensor:
        """Add the gradient of the scaled terms, and return the terms."""
        self._set_training(True)
        with self._syncing(last):
            values = self._wrapped(batch)
            # Both DDP and FSDP average over ranks, and the scales already hold the whole step's denominators.
            values.backward(scales * self._world.size)
        return values.detach()

    @torch.no_grad()
    def measure(self, batch: Any) -> Tensor:
        self._set_training(False)
        return self._objective(batch)

    def _set_training(self, training: bool) -> None:
        if self._objective.training != training:
            self._objective.train(training)

    def _syncing(self, last: bool) -> AbstractContextManager[Any]:
        # FSDP reduces after every micro-batch: holding whole gradients until the last would undo the sharding.
        if isinstance(self._wrapped, DistributedDataParallel) and not last:
            return self._wrapped.no_sync()
        return nullcontext()
