"""Lets a test hold or break real ranks at a chosen step. A test's workers have this folder on PYTHONPATH."""

import gc
import json
import os
import subprocess
import sys
import time
from pathlib import Path

STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"


def _faults():
    return json.loads(Path(os.environ["TEST_FAULTS"]).read_text())


def _install():
    import torch

    from dalsegno.training.engine.step import Stepper
    from dalsegno.training.launch import rank

    real_main, real_step = rank.main, Stepper.step

    def main(workspace):
        if _faults().get("stubborn_child"):  # in a session of its own, and with none of our environment
            subprocess.Popen([sys.executable, "-c", STUBBORN], start_new_session=True, env={})
        return real_main(workspace)

    def step(self, micro_batches):
        number, stop_request = self.progress.step + 1, Path(os.environ["DALSEGNO_WORKSPACE"], "stop")
        while _faults().get("hold") == number and not stop_request.exists():
            time.sleep(0.05)
        at, seconds = _faults().get("rank_0_works_alone", (0, 0))  # as when it renders or prepares
        for _ in range(10 * seconds if number == at and os.environ["RANK"] == "0" else 0):
            os.utime(stop_request.parent / "ranks" / "0.pulse")
            time.sleep(0.1)
        if number == 1:
            time.sleep(_faults().get("slow_first_step", 0))
        if _faults().get("flood") == number and os.environ["RANK"] == "0":
            print("x" * 50_000_000, "\ny" * 10_000_000)
        if _faults().get("crash") == number and os.environ["RANK"] == "1":
            raise ZeroDivisionError("a bug in the model")
        if _faults().get("out_of_memory") == number and os.environ["RANK"] == "1":
            torch.empty(1 << 60, dtype=torch.uint8)
        return real_step(self, micro_batches)

    rank.main, Stepper.step = main, step


if "TEST_FAULTS" in os.environ and sys.orig_argv[1:3] == ["-m", "dalsegno.worker.launch.forkserver"]:
    gc.disable()  # as the server does for its own imports
    _install()
