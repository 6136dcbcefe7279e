"""The memory that a manifest of a million WAV files costs a node with two ranks, against 0.1.0.

It is the proportional set size of all of `dalsegno train`'s processes, less that of the same run on a thousand lines.
Shared libraries are left out, since their share depends on what else runs.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from tests.support import releases

from .corpus import write_corpus
from .results import note, report

FEW = 1000


class Use(NamedTuple):
    peak: float  # MB, from the start
    training: float  # MB, the most after the first step
    seconds: float  # until that


def megabytes(root: psutil.Process) -> float:
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(part.pss for part in process.memory_maps() if ".so" not in part.path)
    return total / 1e6


def train(manifest: Path, environment: Mapping[str, str]) -> Use:
    with TemporaryDirectory() as home:
        spec = {"method": "audio_ssl", "data": {"train": str(manifest)}, "evaluation": {"when": "never"}}
        spec |= {"train": {"steps": 100, "validation_batches": 2}, "resources": {"processes_per_node": 2}}
        Path(home, "run.json").write_text(json.dumps(spec))
        command = [sys.executable, "-m", "dalsegno", "train", "run.json", "--out", "out"]
        began, metrics, readings = time.perf_counter(), Path(home, "out", "metrics.jsonl"), []
        with Path(home, "log").open("w") as log:
            child = psutil.Popen(command, cwd=home, env={**environment, "DALSEGNO_HOME": home}, stdout=log, stderr=log)
        while child.poll() is None:
            is_training = metrics.exists() and "train/loss" in metrics.read_text()
            readings.append((megabytes(child), is_training, time.perf_counter() - began))
            time.sleep(1)
        if child.returncode:
            raise RuntimeError(f"dalsegno train failed:\n{Path(home, 'log').read_text()[-2000:]}")
    training = [(used, moment) for used, is_training, moment in readings if is_training]
    return Use(max(readings)[0], max(training)[0], training[0][1])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.manifest", description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    lines = parser.parse_args().lines
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch, "corpus")).mkdir()
        names, released = write_corpus(folder, "audio_ssl", lines), releases.unpack("0.1.0", Path(scratch, "0.1.0"))
        for name, count in (("few.csv", FEW), ("all.csv", lines)):
            (folder / name).write_text("\n".join(["path", *names[:count]]))
        del names
        added = []
        for environment in (released | {"PYTHONPATH": ""}, released):
            few, every = train(folder / "few.csv", environment), train(folder / "all.csv", environment)
            added.append(Use(every.peak - few.peak, every.training - few.training, every.seconds))
    ours, theirs = added
    report(f"{lines:,} lines, at the peak", ours.peak, theirs.peak, unit="MB", against="0.1.0", at_most=0.05)
    report(f"{lines:,} lines, while training", ours.training, theirs.training, unit="MB", against="0.1.0", at_most=0.05)
    note(f"the target is a tenth of one rank's; {ours.seconds:,.0f} s to the first step, against {theirs.seconds:,.0f}")


if __name__ == "__main__":
    main()
