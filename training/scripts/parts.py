"""One rank's parts of a script's checkpoints.

Nothing says which ranks will call `job.checkpoint`. Once one has written a step, rank 0 calls on the others, and each
answers with its files, or that it has none, or that it has failed. `assembly.py` decides from the answers.
"""

from __future__ import annotations

import math
import shutil
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from dalsegno.job.contents import FILES, check_order, repeat_notice
from dalsegno.storage.store import sha256
from dalsegno.wire.journal import Noted

from ..monitoring.reporting import Reporter
from .calls import Refusal

# How long a rank that shows no sign of having passed a checkpoint is given to join it. The script does not wait.
FIRST_SECONDS, AGAIN_SECONDS = 20, 1  # at its first chance, and if it took no part in the last one
WRITER_SECONDS = 60  # if it wrote to the last one; and then only once a later checkpoint has been written


class Part(BaseModel):
    rank: int
    step: int
    state: Literal["written", "absent", "broken"]
    files: list[str] = []
    empty_folders: list[str] = []
    digests: dict[str, str] = {}  # of those files that other ranks have too
    asks: int = 0  # the calls of `should_stop` that came before it
    seconds: float = 0


@dataclass
class _Call:
    asks: int
    since: float = field(default_factory=time.monotonic)


class Parts:
    """The script's calls come on other threads than the rest."""

    def __init__(self, rank: int, scratch: Path, resumed: int | None, has_written: bool, reporter: Reporter) -> None:
        self._rank, self._scratch, self._reporter = rank, scratch, reporter
        self._lock = threading.Lock()
        self._newest = -1 if resumed is None else resumed  # that this rank has written
        self._patience = math.inf if has_written else FIRST_SECONDS
        self._writing: int | None = None
        self._broken: set[int] = set()
        self._answered: set[int] = set()
        self._calls: dict[int, _Call] = {}
        self._unsent: list[Part] = []
        self.unsettled: dict[int, Part] = {}

    @property
    def is_writing(self) -> bool:
        return self._writing is not None

    def is_awaited(self, step: int) -> bool:
        """Whether other ranks have written this step, so that holding this one back would leave it out."""
        return step in self._calls

    def folder(self, step: int) -> Path:
        return self._scratch / f"step-{step}"

    def begin(self, step: int) -> Path:
        with self._lock:
            try:
                check_order(step, self._newest)
            except ValueError as error:
                raise Refusal(str(error)) from None
            if step != self._newest and step in self._answered:
                raise Refusal(
                    f"job.checkpoint: rank {self._rank} came so late to step {step} that it was closed without this "
                    "rank; do not go on from that checkpoint, and put a barrier before the call"
                )
            self._writing = step
        folder = self._scratch / "discarded" if step == self._newest else self.folder(step)
        folder.mkdir()
        return folder

    def abandon(self, step: int) -> None:
        """The script may yet try that step again."""
        with self._lock:
            self._broken.add(step)
            self._writing = None

    def end(self, step: int, files: list[str], empty_folders: list[str], seconds: float, asks: int) -> None:
        if step == self._newest:
            shutil.rmtree(self._scratch / "discarded")
            if self._rank == 0:
                self._reporter.write(Noted(message=repeat_notice(step)))
        with self._lock:
            if step != self._newest:
                part = Part(rank=self._rank, step=step, state="written", asks=asks, seconds=seconds)
                part.files, part.empty_folders = files, empty_folders
                self._answer(part)
            self._newest, self._writing, self._patience = step, None, math.inf

    def call(self, step: int, asks: int) -> None:
        with self._lock:
            if step not in self._answered:
                self._calls[step] = _Call(asks)

    def answers(self, asks: int, script: Literal["alive", "done", "cut short"]) -> list[Part]:
        """Those that can be given now, and have not been."""
        with self._lock:
            latest = max(self._calls, default=0)
            for step, call in sorted(self._calls.items()):
                is_writing, waited = step == self._writing, time.monotonic() - call.since
                has_passed = max(self._newest, self._writing or 0) > step or 0 < call.asks < asks
                if script == "alive":
                    patience = min(self._patience, WRITER_SECONDS) if latest > step else self._patience
                    if is_writing or not (has_passed or waited > patience):
                        continue
                was_expected = script == "cut short" and not has_passed and self._patience != AGAIN_SECONDS
                is_broken = is_writing or was_expected or step in self._broken
                self._answer(Part(rank=self._rank, step=step, state="broken" if is_broken else "absent"))
                if not is_broken and self._newest < step:
                    self._patience = AGAIN_SECONDS
            answers, self._unsent = self._unsent, []
        return answers

    def excuse(self) -> None:
        """This rank was ended at a stop that it never asked about, so it owes a part only if it has written before."""
        if self._patience == FIRST_SECONDS:
            self._patience = AGAIN_SECONDS

    def with_digests(self, step: int, names: list[str]) -> Part:
        digests = {name: sha256(self.folder(step) / name) for name in names}
        return self.unsettled[step].model_copy(update={"digests": digests})

    def hand_over(self, step: int, names: list[str], checkpoint: Path) -> list[str]:
        """Moves these files into the checkpoint's folder, and returns their names there."""
        checkpoint.mkdir(parents=True, exist_ok=True)
        for name in names:
            (target := checkpoint / FILES / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder(step) / name).replace(target)
        return [f"{FILES}/{name}" for name in names]

    def forget(self, step: int) -> None:
        shutil.rmtree(self.folder(step), ignore_errors=True)
        del self.unsettled[step]

    def _answer(self, part: Part) -> None:
        self._calls.pop(part.step, None)
        self._answered.add(part.step)
        self._unsent.append(part)
        self.unsettled[part.step] = part
