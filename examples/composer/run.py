"""Trains the examples through a running service, prints their scores and saves their samples under out/.

Give the names of some runs, or none for all. It exits 1 if a model fails to beat its baseline.
"""

import sys
from pathlib import Path

from dalsegno import Client
from dalsegno.spec import read_spec

HERE = Path(__file__).parent
RUNS = {
    "musical": ("run.yaml", []),
    "plain": ("run.yaml", ["name=game-music-plain", "model.positions=plain"]),
    "captions": ("captions.yaml", []),
}


def train_and_check(client: Client, name: str) -> bool:
    file, changes = RUNS[name]
    run = client.wait(client.submit(read_spec(HERE / file, changes)))
    if run.state != "succeeded":
        sys.exit(f"{name}: run {run.id} is {run.state}: {run.reason}")
    evaluation = client.wait(client.evaluations(run.id)[0])
    if evaluation.state != "succeeded":
        sys.exit(f"{name}: evaluation {evaluation.id} is {evaluation.state}: {evaluation.reason}")

    scores = evaluation.scores
    print(f"\n{name} (run {run.id})")
    for label, score in scores.items():
        print(f"  {label:30}{score.value:8.3f}   {score.low:.3f} to {score.high:.3f}   n = {score.n}")
    (HERE / "out" / name).mkdir(parents=True, exist_ok=True)
    for sample in evaluation.samples:
        (HERE / "out" / name / sample.name).write_bytes(client.sample(sample))
    heeds_captions = name != "captions" or scores["caption_gain"].value > 0
    return heeds_captions and scores["nll_per_note"].value < scores["bigram_nll_per_note"].value


if __name__ == "__main__":
    names = sys.argv[1:] or list(RUNS)
    if unknown := set(names) - set(RUNS):
        sys.exit(f"no run named {min(unknown)}; choose from {', '.join(RUNS)}")
    with Client() as client:
        failed = [name for name in names if not train_and_check(client, name)]
    sys.exit(f"no better than the baseline: {', '.join(failed)}" if failed else 0)
