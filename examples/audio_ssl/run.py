"""Trains an encoder on real music, through a service whose data roots include this folder."""

import runpy
import sys
from pathlib import Path

import dalsegno

HERE = Path(__file__).parent
runpy.run_path(str(HERE / "get_data.py"))

with dalsegno.Client() as client:
    run = client.submit(HERE / "run.yaml")
    print(f"Follow it with: dalsegno watch {run.id}", flush=True)
    run = client.wait(run)
    if run.state != "succeeded":
        sys.exit(f"The run is {run.state}: {run.reason}")
    trained = client.wait(client.evaluations(run.id)[0])
    untrained = client.wait(client.evaluate(f"{run.id}:0"))

for name, evaluation in (("untrained", untrained), ("trained", trained)):
    for score, result in evaluation.scores.items():
        interval = "" if result.low is None else f" ({result.low:.3f} to {result.high:.3f})"
        print(f"{name:<10} {score:<15} {result.value:.3f}{interval}")
print(f"Training took {run.goodput.training:.0f} s")
