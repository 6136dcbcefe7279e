"""Gates a worse model, whose loss is halved, against the original. Exits 1 if the gate lets it pass.

Needs `../composer/get_data.sh` and a running service.
"""

import sys
from pathlib import Path

from dalsegno import Client

HERE = Path(__file__).parent

with Client() as client:
    original, halved = (client.wait(client.submit(HERE / name)) for name in ("original.yaml", "run.yaml"))
    for run in (original, halved):
        if run.state != "succeeded":
            sys.exit(f"{run.name}: {run.reason}")
        print(f"{run.name}: val/loss {run.latest['val/loss']:.3f} after {run.step} steps")
    evaluation = client.wait(client.evaluate(f"{halved.id}:latest", baseline=f"{original.id}:latest"))
    if evaluation.state != "succeeded":
        sys.exit(evaluation.reason)
    for check in evaluation.checks:
        print(check.message)
    print(f"verdict: {evaluation.verdict or 'undecided'}")
    sys.exit(evaluation.verdict == "passed")
