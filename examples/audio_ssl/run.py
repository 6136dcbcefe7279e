"""Trains an encoder on the music of Endgame: Singularity (Max McCracken, CC BY-SA 3.0), through the service.

Needs Debian's apt-get, and a service whose data roots include this folder.
"""

import subprocess
import sys
from pathlib import Path

import dalsegno

HERE = Path(__file__).parent
DATA = HERE / "data"

if not (DATA / "usr").exists():
    DATA.mkdir(exist_ok=True)
    subprocess.run(["apt-get", "download", "singularity-music"], cwd=DATA, check=True)
    subprocess.run(["dpkg-deb", "--extract", next(DATA.glob("*.deb")), DATA], check=True)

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
