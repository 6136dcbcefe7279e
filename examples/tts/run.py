"""Train a voice from scratch on strings of digits, and have it say new ones. Start `dalsegno up` first.

Exits 1 unless the word error rate on the test strings is under 15%. Run again, it takes up the same run wherever it is.
"""

import hashlib
import sys
from pathlib import Path

from prepare import DATA, prepare

from dalsegno import Client
from dalsegno.schemas import Evaluation
from dalsegno.spec import read_spec

HERE = Path(__file__).parent
TARGET = 0.15


def show(client: Client, name: str, evaluation: Evaluation) -> Evaluation:
    """Wait for an evaluation, print its scores and save its samples."""
    evaluation = client.wait(evaluation)
    if evaluation.state != "succeeded":
        sys.exit(f"the evaluation on {name} is {evaluation.state}: {evaluation.reason}")
    print(f"\n{name} ({evaluation.run_id}:{evaluation.step})")
    for score, result in evaluation.scores.items():
        print(f"  {score:24}{result.value:7.3f}  ({result.low:.3f} to {result.high:.3f}, n = {result.n})")
    folder = HERE / "out" / name
    folder.mkdir(parents=True, exist_ok=True)
    for sample in evaluation.samples:
        (folder / sample.name).write_bytes(client.sample(sample))
        print(f"  {sample.name}: {sample.caption}", flush=True)
    return evaluation


def main() -> None:
    prepare()
    spec = read_spec(HERE / "run.yaml")
    with Client() as client:
        run = client.wait(client.submit(spec, idempotency_key=hashlib.sha256(repr(spec).encode()).hexdigest()))
        if run.state != "succeeded":
            sys.exit(f"{run.name} is {run.state}: {run.reason}")
        show(client, "validation", min(client.evaluations(run.id), key=lambda evaluation: evaluation.created_at))
        asked = client.evaluate(f"{run.id}:final", data=str(DATA / "test.jsonl"), idempotency_key=f"{run.id}-test")
        test = show(client, "test", asked)
    if test.scores["word_error_rate"].value >= TARGET:
        sys.exit(f"the word error rate is not under {TARGET:.0%}")


if __name__ == "__main__":
    main()
