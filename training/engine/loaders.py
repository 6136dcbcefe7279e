"""Processes that load micro-batches for one rank. Threads would share the interpreter's lock with its step.

They are forked once the datasets stand and before the model does, so they share the data's memory with the rank and
never use a GPU. All take orders from one queue. An order brings a file in memory, which holds first the order and
then the answer, and a pipe that says when that is ready. If the loader dies, the pipe says so by closing.
"""

from __future__ import annotations

import ctypes
import fcntl
import gc
import io
import os
import pickle
import signal
import socket
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import torch
from torch import Tensor

from ..launch.stopping import STOP_SIGNALS

Order = TypeVar("Order")
Loaded = TypeVar("Loaded")
CAN_FORK = hasattr(os, "memfd_create")  # unlike /dev/shm, which a container keeps small, it has no bound of its own
_DONE, _FAILED = b"+", b"-"


class NotLoaded(Exception):
    """The loader met an error, which the rank can meet for itself by doing the same."""


class LoaderDied(NotLoaded):
    pass


class Ticket(Generic[Loaded]):
    def __init__(self, order: object, queue: socket.socket) -> None:
        self._file = io.FileIO(os.memfd_create("batch"), "r+")
        ready, theirs = os.pipe()
        self._ready = io.FileIO(ready)
        self._file.write(pickle.dumps(order))
        with suppress(ConnectionError):  # no loader is left, as `result` will find
            socket.send_fds(queue, [b"?"], [self._file.fileno(), theirs])
        os.close(theirs)

    def result(self) -> Loaded:
        """Waits for it. Raises NotLoaded."""
        with self._ready, self._file:
            if not (answer := self._ready.readall()):
                raise LoaderDied
            if answer.startswith(_FAILED):
                raise NotLoaded(answer[1:].decode())
            return _Reader(self._file, int(answer[1:])).load()

    def __del__(self) -> None:
        self._ready.close()
        self._file.close()


class Loaders(Generic[Order, Loaded]):
    def __init__(self, load: Callable[[Order], Loaded], count: int) -> None:
        with suppress(AttributeError):  # only glibc has it, and keeps what preparing the data has freed
            ctypes.CDLL(None).malloc_trim(0)
        self._queue, orders = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with orders:
            self._processes = [_fork(load, orders) for _ in range(count)]

    def __len__(self) -> int:
        return len(self._processes)

    def order(self, order: Order) -> Ticket[Loaded]:
        return Ticket(order, self._queue)

    def close(self) -> None:
        self._queue.close()
        while self._processes:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(process := self._processes.pop(), signal.SIGKILL)
                os.waitpid(process, 0)


def _fork(load: Callable[[Any], object], orders: socket.socket) -> int:
    if process := os.fork():
        return process
    try:
        gc.freeze()  # what the rank left is not a loader's to tidy up, least of all a tensor on a GPU
        for number in STOP_SIGNALS:  # the rank saves first, and then ends its loaders
            signal.signal(number, signal.SIG_IGN)
        torch.set_num_threads(1)
        _part_with_descriptors(keep=orders.fileno())
        while handles := socket.recv_fds(orders, 1, 2)[1]:
            with io.FileIO(handles[0], "r+") as file, io.FileIO(handles[1], "w") as ready, suppress(BrokenPipeError):
                ready.write(_serve(load, file))
    finally:
        os._exit(0)


def _part_with_descriptors(keep: int) -> None:
    """A dataset may hold a file or a connection open. Shared, one process would read where another had sought."""
    for handle in (int(path.name) for path in list(Path("/proc/self/fd").iterdir())):
        with suppress(OSError):
            kind, flags = os.fstat(handle).st_mode, fcntl.fcntl(handle, fcntl.F_GETFL)
            if stat.S_ISREG(kind) and flags & os.O_ACCMODE != os.O_WRONLY and handle > 2:
                own = os.open(f"/proc/self/fd/{handle}", flags & (os.O_ACCMODE | os.O_APPEND))
                os.lseek(own, os.lseek(handle, 0, os.SEEK_CUR), os.SEEK_SET)
            elif stat.S_ISSOCK(kind) and handle > 2 and handle != keep:
                own = os.open(os.devnull, os.O_RDWR)  # a pool takes it for a connection that has closed
            else:
                continue
            os.dup2(own, handle, inheritable=False)
            os.close(own)


def _serve(load: Callable[[Any], object], file: io.FileIO) -> bytes:
    try:
        file.seek(0)
        _Writer(outline := io.BytesIO(), writing := io.BufferedWriter(file)).dump(load(pickle.loads(file.readall())))
        start = writing.tell()
        writing.write(outline.getbuffer())
        writing.detach()
        return _DONE + b"%d" % start
    except BaseException as error:
        return _FAILED + f"{type(error).__name__}: {error}"[:500].encode(errors="replace")


def _memory(tensor: Tensor) -> memoryview:
    """Of a tensor whose values lie without gaps, in whatever order."""
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data


class _Writer(pickle.Pickler):
    """Tensors go beside the pickle as they lie in memory, which is many times quicker than torch's own way."""

    def __init__(self, outline: IO[bytes], tensors: IO[bytes]) -> None:
        super().__init__(outline, pickle.HIGHEST_PROTOCOL)
        self._tensors = tensors

    def persistent_id(self, value: object) -> object:
        if type(value) is not Tensor or value.layout != torch.strided or value.is_nested or value.requires_grad:
            return None
        dense = value.resolve_conj().resolve_neg() if value.is_contiguous() else value.clone()
        place = self._tensors.tell()
        self._tensors.write(_memory(dense))
        return place, tuple(dense.shape), dense.stride(), dense.dtype


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.FileIO, start: int) -> None:
        file.seek(start)
        super().__init__(io.BytesIO(file.readall()))
        self._file = file

    def persistent_load(self, written: Any) -> Tensor:
        place, shape, strides, dtype = written
        room = _memory(tensor := torch.empty_strided(shape, strides, dtype=dtype))
        while room:
            count = os.preadv(self._file.fileno(), [room], place)
            room, place = room[count:], place + count
        return tensor
