"""Turns an exception into a report that says whether trying again could help."""

from __future__ import annotations

import re
import traceback

import torch
import torch.distributed as dist

from dalsegno.documents import storable
from dalsegno.errors import DalSegnoError
from dalsegno.storage.store import StoreUnavailable
from dalsegno.wire.journal import Failed

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory", re.IGNORECASE)
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
_PEER = re.compile(r"gloo|Connection (closed|reset) by peer|NCCL", re.IGNORECASE)


def describe(error: BaseException, rank: int) -> Failed:
    text = storable(f"{type(error).__name__}: {error}")
    failed = Failed(
        cause="fatal", message=text, traceback=storable("".join(traceback.format_exception(error))), rank=rank
    )
    if isinstance(error, StoreUnavailable):
        failed.cause = "crash"
    elif isinstance(error, DalSegnoError):
        failed.message = storable(str(error))
    elif isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(text):
        failed.message = (
            "out of memory; lower train.micro_batch_size and raise train.micro_batches to keep the batch, "
            f"set train.activation_checkpointing, or shard with train.parallel: fsdp ({text})"
        )
    elif _DISK_FULL.search(text):
        failed.message = f"the node's disk is full; free some space and resume the run ({text})"
    elif type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
        failed.message = f"train.compile: compiling failed; cure this or turn it off ({text.splitlines()[0]})"
    else:
        failed.cause = "peer" if isinstance(error, dist.DistError) or _PEER.search(text) else "crash"
    return failed
