"""The all-reduce behind `dalsegno doctor`, over the very connections that gradients would take."""

import time

import torch
import torch.distributed as dist

from dalsegno.errors import DalSegnoError
from dalsegno.wire.journal import Finished, Noted, Started

from ..monitoring.reporting import Reporter
from ..parallel.world import World

VALUES = 1 << 22


def probe(world: World, reporter: Reporter) -> None:
    reporter.write(Started())
    values = torch.full((VALUES,), world.rank + 1.0, device=world.device)
    world.barrier()
    began = time.monotonic()
    if world.size > 1:
        dist.all_reduce(values)
    if not (values == world.size * (world.size + 1) / 2).all():
        raise DalSegnoError(f"an all-reduce gave rank {world.rank} a wrong sum")
    if world.rank == 0:
        took = f"{time.monotonic() - began:.2f} s"
        reporter.write(Noted(message=f"all-reduce of {values.nbytes >> 20} MiB over {world.size} ranks took {took}"))
    reporter.write(Finished(complete=True))
