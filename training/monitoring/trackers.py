"""Mirrors a run's metrics and samples to TensorBoard or Weights & Biases.

Each tracker runs in a process of its own and is fed through a bounded queue. So whatever it does, be that
to raise, hang or change torch's settings, the run goes on unharmed.
"""

from __future__ import annotations

import json
import os
import queue
import re
import subprocess
import sys
import threading
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dalsegno.wire.journal import Assignment, Finished, Measured, Noted, Record, SampleFile, Started

from .reporting import LARGEST_SHOWN, Reporter, Shown

BACKLOG, CLOSING_SECONDS = 10_000, 30
BACKLOG_BYTES = 256 << 20  # beyond which a tracker gets no more samples
# With these, Accelerate would try to join the ranks.
_LAUNCHERS = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


class _Mirror:
    def __init__(self, name: str, setup: dict[str, Any], reporter: Reporter) -> None:
        self._name, self._reporter = name, reporter
        self._lines: queue.Queue[str | None] = queue.Queue(BACKLOG)
        self._lines.put(json.dumps(setup))
        variables = {key: value for key, value in os.environ.items() if key not in _LAUNCHERS}
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, name],
            stdin=subprocess.PIPE,
            text=True,
            env=variables | {"CUDA_VISIBLE_DEVICES": ""},
            start_new_session=True,  # Ctrl-C is for the ranks
        )
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()

    def send(self, line: str | None) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(line)

    def has_room(self, line: str) -> bool:
        with self._lines.mutex:
            return sum(len(one or "") for one in self._lines.queue) + len(line) <= BACKLOG_BYTES

    def close(self) -> None:
        self.send(None)
        for _ in range(CLOSING_SECONDS):
            self._reporter.pulse()
            self._feeder.join(1)
        self._process.kill()

    def _feed(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while line := self._lines.get():
                print(line, file=pipe, flush=True)
        if self._process.wait():
            self._reporter.write(Noted(message=f"the {self._name} tracker failed and is left out; the log says why"))


class Tracked(Reporter):
    """For rank 0: hands everything on, and the metrics and samples to the spec's trackers as well."""

    def __init__(self, reporter: Reporter, assignment: Assignment) -> None:
        self._reporter, self._assignment = reporter, assignment
        self._mirrors: list[_Mirror] = []
        self._told: set[str] = set()

    def pulse(self) -> None:
        self._reporter.pulse()

    def is_backlogged(self) -> bool:
        return self._reporter.is_backlogged()

    def write(self, record: Record) -> None:
        assignment = self._assignment
        if isinstance(record, Finished):  # before the worker learns that there is nothing left to wait for
            for mirror in self._mirrors:
                mirror.close()
        self._reporter.write(record)
        if isinstance(record, Started):
            setup = {
                "spec": assignment.spec,
                "id": assignment.run_id,
                "folder": str(assignment.tracker_dir),
                "step": record.step,
            }
            self._mirrors = [
                _Mirror(name, setup, self._reporter) for name in dict.fromkeys(assignment.spec["trackers"])
            ]
        elif isinstance(record, Measured):
            for mirror in self._mirrors:
                mirror.send(json.dumps({"step": record.step, "values": record.values}))

    def show(self, step: int, samples: Iterable[Shown]) -> None:
        for about, content in samples if self._mirrors else ():
            if content is None:
                self._tell_once(f"samples of more than {LARGEST_SHOWN >> 20} MB are not sent to trackers")
                continue
            line = json.dumps({"step": step, "sample": about.model_dump(), "content": b64encode(content).decode()})
            for mirror in self._mirrors:
                if mirror.has_room(line):
                    mirror.send(line)
                else:
                    self._tell_once("a tracker has fallen behind, and gets no samples until it catches up")

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self._reporter.write(Noted(message=message))


def main(name: str) -> None:
    from accelerate import PartialState
    from accelerate.tracking import TensorBoardTracker, WandBTracker

    from .tracker_samples import to_tensorboard, to_wandb

    PartialState(cpu=True)
    setup = json.loads(next(sys.stdin))
    spec, folder = setup["spec"], setup["folder"]
    os.makedirs(folder, exist_ok=True)  # noqa: PTH103
    if name == "tensorboard":  # what an earlier attempt logged past the checkpoint is purged
        tracker = TensorBoardTracker(setup["id"] or "run", f"{folder}/tensorboard", purge_step=setup["step"] + 1)
    else:
        # W&B takes shorter labels than we do, and fewer characters. The config keeps them as they were given.
        project, tags = re.sub(r"[/\\#?%:]", "-", spec["project"])[:128], {tag[:64] for tag in spec["tags"]}
        about = {"name": spec["name"], "tags": sorted(tags), "config": spec}
        tracker = WandBTracker(project, id=setup["id"], resume="allow", dir=folder, **about)
    tracker.start()
    show = to_tensorboard if name == "tensorboard" else to_wandb
    for told in map(json.loads, sys.stdin):
        if "values" in told:
            tracker.log(told["values"], step=told["step"])
            continue
        sample = SampleFile(**told["sample"])
        try:
            show(tracker.tracker, told["step"], sample, b64decode(told["content"]))
        except Exception as error:  # a script's sample may hold anything, and is not worth the metrics
            print(f"{name} cannot show the sample {sample.name}: {error}", flush=True)
    tracker.finish()


if __name__ == "__main__":
    main(sys.argv[1])
