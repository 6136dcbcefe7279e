"""Trains the tagger twice, kills a rank of the second run, and compares their losses. Needs a local `dalsegno up`."""

import sys
import time
from pathlib import Path

import psutil

from dalsegno import Client
from dalsegno.settings import read_settings

SPEC = Path(__file__).parent / "run.yaml"

with Client() as client:
    calm = client.wait(client.submit(SPEC).id)
    troubled = client.submit(SPEC)
    while not client.checkpoints(troubled.id) and not client.run(troubled.id).ended_at:
        time.sleep(0.1)
    [pulse] = read_settings().home.glob(f"**/attempts/{troubled.id}-1/ranks/1.pulse")  # it holds the rank's process id
    psutil.Process(int(pulse.read_text())).kill()
    print(f"killed rank 1 at step {client.run(troubled.id).step}; the run {client.wait(troubled.id).state}")
    one, other = (client.metrics(run.id, ["train/loss"]).series["train/loss"].values for run in (calm, troubled))
    print(f"{sum(a == b for a, b in zip(one, other, strict=True))} of {len(one)} losses are bit-equal")
    print(f"see the scores with: dalsegno show {troubled.id}")
    sys.exit(one != other)
