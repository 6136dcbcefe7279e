"""From submission until the first step shows, against the same trainer under bare torchrun. The data is prepared."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dalsegno.spec import read_spec
from tests.support.servers import free_ports

from .results import report
from .services import Up, until

REPEATS, RANKS, POLL = 3, 2, 0.05  # the last in seconds
BRIEF = ["train.steps=3", "evaluation.when=never", f"resources.processes_per_node={RANKS}"]


def through_the_service(up: Up, spec: Path) -> float:
    began = time.perf_counter()
    run = up.client.submit(read_spec(spec, BRIEF))
    until(lambda: (now := up.client.run(run.id)).step or now.error, POLL)
    took = time.perf_counter() - began
    if (run := up.client.wait(run.id)).state != "succeeded":
        raise RuntimeError(f"the run {run.state}: {run.reason}")
    return took


def under_torchrun(up: Up, spec: Path) -> float:
    out, [port] = Path(tempfile.mkdtemp(dir=up.folder)), free_ports(1)
    command = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}", f"--master-port={port}"),
        *("--module", "dalsegno", "train", spec, f"--out={out}", *(f"--set={change}" for change in BRIEF)),
    ]
    environment = up.environment() | {"OMP_NUM_THREADS": "1"}  # with the same cache of prepared data
    metrics, began = out / "metrics.jsonl", time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as torchrun:
        until(lambda: torchrun.poll() or (metrics.exists() and "train/loss" in metrics.read_text()), POLL)
        took = time.perf_counter() - began
        output, _ = torchrun.communicate()
    if torchrun.returncode:
        raise RuntimeError(f"torchrun ended with status {torchrun.returncode}:\n{output.decode()[-2000:]}")
    return took


def main() -> None:
    with Up() as up:
        spec = up.starter("audio_ssl")
        through_the_service(up, spec)  # which prepares the data
        rounds = [(through_the_service(up, spec), under_torchrun(up, spec)) for _ in range(REPEATS)]
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    report(f"submit to first step, {RANKS} ranks", ours, bare, unit="s", against="torchrun", at_most=1.15)


if __name__ == "__main__":
    main()
