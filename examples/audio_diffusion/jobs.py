"""Runs and evaluations on the service. Asked for again, each is picked up and not repeated."""

import hashlib
import json
import sys
from pathlib import Path

import dalsegno
from dalsegno.schemas import Evaluation
from dalsegno.spec import read_spec

HERE = Path(__file__).absolute().parent


def key(request: object) -> str:
    return hashlib.sha256(json.dumps(request).encode()).hexdigest()


def train(client: dalsegno.Client, file: str, *assignments: str) -> str:
    """Returns the id of the run."""
    spec = read_spec(HERE / file, list(assignments))
    run = client.submit(spec, idempotency_key=key(spec))
    print(f"{run.name}: run {run.id}", flush=True)
    if (run := client.wait(run)).state != "succeeded":
        sys.exit(f"run {run.id} is {run.state}: {run.reason}")
    return run.id


def evaluate(client: dalsegno.Client, checkpoint: str, data: Path) -> Evaluation:
    request = client.evaluate(checkpoint, data=str(data), idempotency_key=key([checkpoint, str(data)]))
    if (evaluation := client.wait(request)).state != "succeeded":
        sys.exit(f"evaluation {evaluation.id} is {evaluation.state}: {evaluation.reason}")
    return evaluation
