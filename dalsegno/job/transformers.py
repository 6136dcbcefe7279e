"""Joins transformers' `Trainer` to `dalsegno.job`."""

from __future__ import annotations

import shutil
from numbers import Real
from pathlib import Path
from typing import Any

import torch.distributed as dist
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from dalsegno import job

__all__ = ["JobCallback"]


class JobCallback(TrainerCallback):
    """Charts the Trainer's logs, publishes its checkpoints, and saves and exits when asked to stop.

    Resume with `trainer.train(resume_from_checkpoint=job.restore())`.
    """

    def __init__(self) -> None:
        self._saved, self._is_stopping = 0, False

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        restored = job.restore()
        if restored and (restored / "trainer_state.json").exists() and state.global_step == 0:
            raise ValueError("there is a checkpoint to go on from; pass resume_from_checkpoint=job.restore() to train")
        self._saved = state.global_step
        job.set_total_steps(state.max_steps)
        # Asking shows that this script can save, so a request that comes during a long first step waits for it.
        self._is_stopping = job.should_stop()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.global_step < state.max_steps:
            self._is_stopping = job.should_stop()
        control.should_save |= self._is_stopping

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """The last step is saved under any `save_strategy`, since it is the one that is evaluated."""
        control.should_save |= control.should_training_stop and state.global_step > self._saved

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any) -> None:
        logs = given["logs"]
        if state.is_world_process_zero and "train_runtime" not in logs:  # which closes the run with its averages
            job.log(state.global_step, {_series(key): float(v) for key, v in logs.items() if isinstance(v, Real)})

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.global_step > self._saved:
            self._saved = state.global_step
            written = Path(args.output_dir or ".", f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
            names = _own_share(written)
            with job.checkpoint(state.global_step) as folder:
                for name in names:
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(written / name, folder / name)
        if self._is_stopping:
            if dist.is_initialized():
                dist.barrier()
                dist.destroy_process_group()
            raise SystemExit(0)  # what follows `train()` in the script is meant for a model that is done


def _series(key: str) -> str:
    if key.startswith("eval_"):
        return f"val/{key.removeprefix('eval_')}"
    return "train/lr" if key == "learning_rate" else f"train/{key}"


def _own_share(folder: Path) -> list[str]:
    """Ranks may or may not share a disk, so each file goes to the first rank that sees it."""
    if dist.is_initialized():
        dist.barrier()
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    if not dist.is_initialized():
        return names
    seen: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(seen, names)
    return sorted(set(names).difference(*seen[: dist.get_rank()]))
