"""How long training stands still for a checkpoint, against a blocking `torch.save` and upload of the same state."""

from __future__ import annotations

import os
import shutil
import statistics
import time
from pathlib import Path

import torch

from dalsegno.storage.model_folders import MANIFEST
from dalsegno.storage.store import open_store
from tests.support.servers import SeaweedFs

from .results import note, report, seconds
from .trainings import SCRATCH, WORKSPACE, starter, training

MODEL = {"width": 768, "layers": 6, "heads": 12, "sequence_length": 32}  # with AdamW's moments, over 500 MB
REPEATS = 3


def longest_pause(until: Path) -> float:
    """That this thread meets while another writes a file, as it would if that one held Python's lock."""
    longest = 0.0
    while not until.exists():
        longest = max(longest, seconds(lambda: time.sleep(0.001)) - 0.001)
    return longest


def main() -> None:
    with SeaweedFs() as s3, training(starter("composer"), {"model": MODEL, "train": {"micro_batch_size": 1}}) as run:
        os.environ.update(s3.environment)
        store, file = open_store(s3.new_prefix()), Path(SCRATCH.name) / "state.pt"
        state, progress = run.stepper.optimizer.state(), run.stepper.progress
        run.stepper.step(next(run.feed.steps(1, 1)))
        stalls, pauses, saves, uploads = [], [], [], []
        for _ in range(1 + REPEATS):
            stalls.append(seconds(lambda: run.writer.save(state, progress)))
            pauses.append(longest_pause(until=WORKSPACE.checkpoint(progress.step) / MANIFEST))
            run.writer.wait()
            shutil.rmtree(WORKSPACE.checkpoints)
        for _ in range(REPEATS):
            saves.append(seconds(lambda: torch.save({name: shard.local for name, shard in state.items()}, file)))
            uploads.append(seconds(lambda: store.upload(file, "state.pt")))
    megabytes = sum(shard.local.nbytes for shard in state.values()) / 1e6
    stall, save, upload = (statistics.median(times) for times in (stalls[1:], saves, uploads))
    work = f"stall for a checkpoint of {megabytes:.0f} MB"
    report(work, stall, save + upload, unit="s", against="torch.save and upload", at_most=0.1)
    note(f"of theirs, {save:.2f} s is torch.save; the upload is to SeaweedFS on this machine")
    note(f"an attempt's first, which also allocates the copy, takes {stalls[0]:.2f} s")
    note(f"the longest pause while the copy was written: {1000 * max(pauses):.0f} ms")


if __name__ == "__main__":
    main()
