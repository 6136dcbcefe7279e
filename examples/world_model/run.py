"""Trains one world model on Gymnasium's Pendulum and CartPole, through the service, and scores it on new episodes.

Needs `gymnasium[classic-control]`, and a service whose data roots include this folder.
"""

import sys
from pathlib import Path

from record import TASKS, record

import dalsegno

HERE = Path(__file__).absolute().parent
TEST = HERE / "data" / "test" / "mixture.yaml"
SHOWN = ("psnr", "copy_psnr", "psnr_over_copy", "delta_psnr", "ssim", "copy_ssim")

if not TEST.exists():
    record(HERE / "data")

with dalsegno.Client() as client:
    run = client.submit(HERE / "run.yaml")
    print(f"Follow it with: dalsegno watch {run.id}", flush=True)
    run = client.wait(run)
    if run.state != "succeeded":
        sys.exit(f"The run is {run.state}: {run.reason}")
    print(f"Training took {run.goodput.training:.0f} s")
    for name, step in (("trained", "latest"), ("untrained", 0)):
        evaluation = client.wait(client.evaluate(f"{run.id}:{step}", data=str(TEST)))
        if evaluation.state != "succeeded":
            sys.exit(f"The evaluation is {evaluation.state}: {evaluation.reason}")
        for key in (f"{score}{mode}/{task}" for task in TASKS for mode in ("", "_teacher_forced") for score in SHOWN):
            score = evaluation.scores[key]
            print(f"{name:<10} {key:<40} {score.value:.3f} ({score.low:.3f} to {score.high:.3f})", flush=True)
