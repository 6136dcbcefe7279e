"""The ranks of a job, and the small agreements between them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from dalsegno.errors import DalSegnoError
from dalsegno.spec.sections import Resources

from ..monitoring.timing import Waits

T = TypeVar("T")
# Ranks may wait long for one that prepares data. Noticing a hang is the worker's job.
PATIENCE = timedelta(days=7)
# A worker gets this long to find a stall first, since it also collects the ranks' stacks.
HEAD_START_SECONDS = 60


def pick_device(kind: str, index: int = 0) -> torch.device:
    if numbered := re.fullmatch(r"cuda:(\d+)", kind):
        kind, index = "cuda", int(numbered[1])
    if kind == "cpu" or (kind == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if kind not in ("auto", "cuda"):
        raise DalSegnoError(f"no device '{kind}'; choose from auto, cpu, cuda")
    if index >= torch.cuda.device_count():
        raise DalSegnoError(f"GPU {index} is needed, and torch {torch.__version__} sees {torch.cuda.device_count()}")
    return torch.device("cuda", index)


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    control: dist.ProcessGroup | None = None  # always on the CPU, so that agreeing never waits for a GPU
    timeout: timedelta | None = None  # of a collective on the device

    @cached_property
    def waits(self) -> Waits:
        return Waits(self.device)

    @classmethod
    def join(cls, kind: str, resources: Resources | None = None) -> World:
        """Meet the other ranks that the launcher's environment describes."""
        rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        local_rank, local_size = (
            int(os.environ.get("LOCAL_RANK", 0)),
            int(os.environ.get("LOCAL_WORLD_SIZE", size)),
        )
        device = pick_device(kind, local_rank)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if size == 1:
            return cls(device)
        limits = resources or Resources()
        seconds = max(limits.start_seconds, limits.stall_seconds) + HEAD_START_SECONDS
        timeout = timedelta(seconds=min(seconds, PATIENCE.total_seconds()))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timeout)
        control = dist.new_group(backend="gloo", timeout=PATIENCE)
        return cls(device, rank, size, local_rank, local_size, control, timeout)

    def mesh(self, sharers: int) -> DeviceMesh:
        """Copies of a model, each sharded over that many ranks. Groups that torch made would have its own timeout."""
        if sharers == self.size:
            assert dist.group.WORLD
            return DeviceMesh.from_group(dist.group.WORLD, self.device.type, mesh_dim_names=("shard",))
        ranks = torch.arange(self.size).view(-1, sharers)
        groups = [dist.new_subgroups_by_enumeration(axis.tolist(), self.timeout)[0] for axis in (ranks.T, ranks)]
        return DeviceMesh.from_group(groups, self.device.type, ranks, mesh_dim_names=("copy", "shard"))

    def leave(self) -> None:
        if self.size > 1:
            self.barrier()
            dist.destroy_process_group()

    def barrier(self) -> None:
        self.any([False])

    def sum(self, values: torch.Tensor) -> torch.Tensor:
        """The sum over ranks, in float64 on the CPU."""
        total = values.to("cpu", torch.float64, copy=True)
        if self.size > 1:
            with self.waits.on_host():
                dist.all_reduce(total, group=self.control)
        return total

    def add_up_on_device(self, values: torch.Tensor) -> None:
        """In place, over the connections that gradients take."""
        if self.size > 1:
            dist.all_reduce(values)

    def any(self, flags: Iterable[bool]) -> list[bool]:
        return self.sum(torch.tensor(list(flags))).bool().tolist()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.control)
        return values

    def from_first(self, produce: Callable[[], T]) -> T:
        """What `produce` returns on rank 0, on every rank."""
        box: list[Any] = [produce() if self.rank == 0 else None]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.control)
        return box[0]
