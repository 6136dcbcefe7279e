"""What a training script calls to get charts, checkpoints, pauses and scores. It needs only the standard library.

Under a worker or `dalsegno train` the calls go to the process that started the script. Otherwise they work on a folder.
"""

from __future__ import annotations

import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, SupportsFloat, SupportsIndex

from . import arguments, contents
from .attached import ADDRESS, Attached
from .local import Local

__all__ = ["checkpoint", "data", "log", "params", "restore", "sample", "score", "set_total_steps", "should_stop"]

params: dict[str, Any]
"""The spec's `script.params`."""
data: dict[str, str]
"""The spec's paths: `train`, `validation` and `evaluation`, where it gives them."""

_signals: list[int] = []
_series: set[str] = set()
_saving = threading.Lock()


def restore() -> Path | None:
    """The folder of the checkpoint to go on from or to evaluate, with what all ranks wrote. Only read it."""
    return _host().restored()


@contextmanager
def checkpoint(step: SupportsIndex) -> Iterator[Path]:
    """An empty folder of this rank's own. What the ranks leave in theirs is published as one checkpoint.

    One rank or all may call it. Nothing is published if the block raises on any of them.
    """
    number, began = arguments.step(step), time.monotonic()
    if not _saving.acquire(blocking=False):
        raise RuntimeError("job.checkpoint: this rank is still writing another checkpoint")
    try:
        folder = _host().begin_checkpoint(number)
        try:
            yield folder
            files, empty_folders = contents.list_entries(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            _host().abandon_checkpoint(number)
            raise
        _host().end_checkpoint(number, files, empty_folders, time.monotonic() - began)
    finally:
        _saving.release()


def log(step: SupportsIndex, values: Mapping[str, SupportsFloat]) -> None:
    """Add a point to each named series. Where several ranks log one name, the lowest rank's values are kept."""
    number, numbers = arguments.step(step), arguments.values(values)
    if len(_series) + len(numbers.keys() - _series) > arguments.MOST_SERIES:
        raise ValueError(f"job.log: a run may have {arguments.MOST_SERIES:,} series; keep the step out of their names")
    _series.update(numbers)
    _host().log(number, numbers)


def sample(step: SupportsIndex, path: str | os.PathLike[str], caption: str | None = None) -> None:
    """Show a file of sound, MIDI, image, video or text among the run's samples. It is copied at once."""
    _host().sample(arguments.step(step), arguments.sample(path), arguments.caption(caption))


def set_total_steps(steps: SupportsIndex) -> None:
    """Say at which step the run will end, for its progress bar."""
    _host().set_total_steps(arguments.step(steps))


def should_stop() -> bool:
    """Whether a pause or preemption is wanted: then save, and exit with status 0.

    It turns true at the same call on all ranks that ask, and waits for none of them.
    """
    if threading.current_thread() is threading.main_thread():
        _listen()
    return _host().should_stop(bool(_signals))


def score(
    example: str | int, name: str, value: SupportsFloat, *, weight: SupportsFloat = 1, group: str | int | None = None
) -> None:
    """In `evaluation.entry`: one example's value. The score is the weighted mean over the examples.

    For a rate, give what it is divided by as `weight`. Examples that are alike, such as crops of one recording, should
    share a `group`, or the interval comes out too narrow.
    """
    label = arguments.label(example, "example")
    _host().score(
        label,
        arguments.name(name),
        arguments.number(value, name),
        arguments.weight(weight),
        label if group is None else arguments.label(group, "group"),
    )


def __getattr__(name: str) -> Any:
    # On first use, so that importing this module has no effect.
    if name in ("params", "data"):
        return globals().setdefault(name, _host().settings()[name])
    raise AttributeError(f"module 'dalsegno.job' has no attribute {name!r}")


@cache
def _host() -> Attached | Local:
    return Attached(os.environ[ADDRESS]) if ADDRESS in os.environ else Local()


@cache
def _listen() -> None:
    """Only a script that asks has its signals caught. Any other should end at them, and so should its forks."""
    process = os.getpid()

    def note(number: int, _: object) -> None:
        _signals.append(number)
        if os.getpid() != process:  # such as a data loader's worker, which is ended in this way
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    for number in (getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, note)
