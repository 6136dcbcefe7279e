"""The calls of a script that runs by itself or under plain torchrun. They work on a folder that all its ranks share."""

from __future__ import annotations

import atexit
import filecmp
import json
import os
import shutil
import sys
from collections import defaultdict
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from .contents import FILES, check_order, repeat_notice
from .local_spec import read_settings
from .metrics_file import MetricsFile
from .stop_agreement import StopAgreement

FOLDER, DEFAULT_FOLDER = "DALSEGNO_OUT", "dalsegno-out"
_WRITING = "writing-"  # and the rank: its folder until its block ends
_WRITTEN = "written-by-"  # and the rank: an empty file from then on


class Local:
    def __init__(self) -> None:
        self._root = Path(os.environ.get(FOLDER) or DEFAULT_FOLDER).absolute()
        self._rank = int(os.environ.get("RANK", 0))
        self._saved: int | None = None
        self._stop: StopAgreement | None = None
        self._scores: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)

    def settings(self) -> dict[str, Any]:
        return read_settings()

    def restored(self) -> Path | None:
        return None if self._resumed is None else self._checkpoint(self._resumed) / FILES

    def begin_checkpoint(self, step: int) -> Path:
        check_order(step, self._newest)
        if step == self._newest:
            print(repeat_notice(step), file=sys.stderr)
        self._metrics  # noqa: B018 - what an earlier start logged must not pass for this checkpoint's past
        self._own_folder(step).mkdir(parents=True, exist_ok=True)
        return self._own_folder(step)

    def abandon_checkpoint(self, step: int) -> None:
        if step != self._newest:
            self._own_folder(step).mkdir(exist_ok=True)  # which marks the checkpoint as not whole

    def end_checkpoint(self, step: int, files: list[str], empty_folders: list[str], seconds: float) -> None:
        own, shared = self._own_folder(step), self._checkpoint(step) / FILES
        if step != self._newest:
            for folder in ("", *empty_folders, *map(os.path.dirname, files)):
                (shared / folder).mkdir(parents=True, exist_ok=True)
            for name in files:
                if (shared / name).exists() and not filecmp.cmp(own / name, shared / name, shallow=False):
                    raise ValueError(f"job.checkpoint: another rank has written another '{name}'; add the rank to it")
                (own / name).replace(shared / name)
            (shared.parent / f"{_WRITTEN}{self._rank}").touch()
        shutil.rmtree(own)
        self._saved = step

    def log(self, step: int, values: dict[str, float]) -> None:
        self._metrics.add(step, values)

    def sample(self, step: int, path: Path, caption: str | None) -> None:
        (folder := self._folder / "samples" / f"step-{step:08d}").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / (f"rank{self._rank}-{path.name}" if self._rank else path.name))

    def set_total_steps(self, steps: int) -> None:
        """There is no progress bar here."""

    def should_stop(self, is_signalled: bool) -> bool:
        if self._stop is None and (store := _launchers_store()):
            self._stop = StopAgreement(store)
        return self._stop.ask(is_signalled) if self._stop else is_signalled

    def score(self, example: str, name: str, value: float, weight: float, group: str) -> None:
        if not self._scores:
            atexit.register(self._show_scores)
        if example in self._scores[name]:
            raise ValueError(f"job.score: the example {example!r} already has a value of {name!r}")
        self._scores[name][example] = value, weight

    def _show_scores(self) -> None:
        for name, examples in self._scores.items():
            if total := sum(weight for _, weight in examples.values()):
                mean = sum(value * weight for value, weight in examples.values() if weight) / total
                print(f"{name}: {mean:.4g} over {len(examples)} examples")

    @cached_property
    def _folder(self) -> Path:
        if not self._root.exists():
            self._root.mkdir(parents=True, exist_ok=True)
            # These keep it out of git, and out of the code that is submitted.
            (self._root / ".gitignore").write_text("*\n")
            (self._root / "CACHEDIR.TAG").write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
        return self._root

    @cached_property
    def _metrics(self) -> MetricsFile:
        name = f"metrics-rank{self._rank}.jsonl" if self._rank else "metrics.jsonl"
        return MetricsFile(self._folder / name, self._resumed)

    @property
    def _newest(self) -> int:
        return next((step for step in (self._saved, self._resumed) if step is not None), -1)

    def _checkpoint(self, step: int) -> Path:
        return self._folder / "checkpoints" / f"step-{step:08d}"

    def _own_folder(self, step: int) -> Path:
        if step == self._newest:
            return self._folder / f"discarded-{self._rank}"
        return self._checkpoint(step) / f"{_WRITING}{self._rank}"

    @cached_property
    def _resumed(self) -> int | None:
        """The first rank to get here decides, before any has written."""
        store = _launchers_store()
        if store and store.add("arrivals", 1) > 1:
            return json.loads(store.get("resumed"))
        folders = sorted((self._root / "checkpoints").glob("step-*"))
        whole = [folder for folder in folders if (folder / FILES).is_dir() and not _ranks(folder, _WRITING)]
        if len(whole) > 1 and _ranks(whole[-1], _WRITTEN) < _ranks(whole[-2], _WRITTEN):
            print(f"{whole.pop()} is passed over: it lacks ranks that wrote the one before it", file=sys.stderr)
        if store or self._rank == 0:
            for folder in folders:
                if folder not in whole:  # set aside and not removed, in case it is someone's only copy
                    shutil.rmtree(aside := folder.with_name(f"unfinished-{folder.name}"), ignore_errors=True)
                    folder.rename(aside)
        step = int(whole[-1].name.removeprefix("step-")) if whole else None
        if whole:
            print(f"dalsegno.job: restoring {whole[-1]}; to start anew, set {FOLDER} to another", file=sys.stderr)
        if store:
            store.set("resumed", json.dumps(step))
        return step


def _ranks(checkpoint: Path, state: str) -> set[str]:
    return {path.name.removeprefix(state) for path in checkpoint.glob(f"{state}*")}


def _launchers_store() -> Any:
    """Where there are several ranks, torch is there to have started or joined them."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return None
    dist = import_module("torch.distributed")
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True" and not dist.is_initialized():
        return None
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    return dist.PrefixStore(f"dalsegno/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
