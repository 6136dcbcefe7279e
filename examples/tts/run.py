"""Train an English voice from scratch, then fine-tune it on a French one. Start `dalsegno up` first.

Exits 1 unless, on held-out prompts, both models beat predicting zero and do better with the true text.
Run again, it takes up the same runs wherever they are.
"""

import hashlib
import sys
from pathlib import Path

from prepare import prepare

from dalsegno import Client
from dalsegno.schemas import Evaluation
from dalsegno.spec import read_spec

HERE = Path(__file__).parent


def train(client: Client, file: str, init_from: str | None = None) -> Evaluation:
    """The evaluation of the run's last checkpoint."""
    spec = read_spec(HERE / file) | {"init_from": init_from}
    run = client.wait(client.submit(spec, idempotency_key=hashlib.sha256(repr(spec).encode()).hexdigest()))
    if run.state != "succeeded":
        sys.exit(f"{run.name} is {run.state}: {run.reason}")
    return next(evaluation for evaluation in client.evaluations(run.id) if evaluation.step == run.step)


def show(client: Client, name: str, evaluation: Evaluation) -> Evaluation:
    """Wait for an evaluation, print its scores and save its samples."""
    evaluation = client.wait(evaluation)
    if evaluation.state != "succeeded":
        sys.exit(f"the evaluation of {name} is {evaluation.state}: {evaluation.reason}")
    print(f"\n{name} ({evaluation.run_id}:{evaluation.step})")
    for score, result in evaluation.scores.items():
        print(f"  {score:24}{result.value:7.3f}  ({result.low:.3f} to {result.high:.3f}, n = {result.n})")
    folder = HERE / "out" / name
    folder.mkdir(parents=True, exist_ok=True)
    for sample in evaluation.samples:
        (folder / sample.name).write_bytes(client.sample(sample))
        print(f"  {sample.name}: {sample.caption}", flush=True)
    return evaluation


def has_learned(evaluation: Evaluation) -> bool:
    scores = evaluation.scores
    return scores["flow_loss"].high < scores["flow_loss_of_zero"].low and scores["text_advantage"].low > 0


def main() -> None:
    prepare()
    with Client() as client:
        english = train(client, "english.yaml")
        french = train(client, "french.yaml", init_from=english.checkpoint_id)
        untuned = client.evaluate(f"{french.run_id}:0", idempotency_key=f"{french.run_id}-untuned")
        english = show(client, "english", english)
        show(client, "french-before-tuning", untuned)
        french = show(client, "french", french)
    if not (has_learned(english) and has_learned(french)):
        sys.exit("a model does not clearly beat predicting zero, or does no better with the true text")


if __name__ == "__main__":
    main()
