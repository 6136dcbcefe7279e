"""What users' code costs: the time to the first step, the environments that an edit builds, and steps a second."""

from __future__ import annotations

import time
from pathlib import Path
from statistics import median

import torch

from dalsegno.code.installed import install_folder
from dalsegno.documents import merge
from dalsegno.spec import read_spec
from dalsegno.spec.registry import trust
from dalsegno.training.parallel.building import materialize

from .launch import RANKS, through_the_service
from .results import note, report
from .services import Up, until
from .trainings import training

ROUNDS, STEPS, SETTLING = 3, 60, 5
REQUIREMENT = "tomli-w"  # small, and none of the worker's, so that the code has an environment of its own
ALONE = ["resources.processes_per_node=1", "evaluation.when=never", "model.width=512"]
TIMED = [*ALONE, f"train.steps={SETTLING + STEPS}"]


def environments(up: Up) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in up.folder.glob("**/pyvenv.cfg")}


def served(up: Up, spec: Path) -> float:
    run = up.client.submit(read_spec(spec, TIMED))
    until(lambda: up.client.run(run.id).ended_at, every=2)
    rates = up.client.metrics(run.id, ["speed/steps_per_second"]).series["speed/steps_per_second"].values
    return STEPS / sum(1 / rate for rate in rates[SETTLING:])


def bare(spec: Path, digest: str) -> float:
    """The same class, called directly. It reads its audio too, but logs, checks and saves nothing."""
    with training(merge(read_spec(spec, TIMED), {"code": digest})) as run:
        user, model, train = run.method.user, materialize(run.method, None), run.method.spec.train
    rows, optimizer = user.data(str(spec.parent / "data")), torch.optim.AdamW(model.parameters(), fused=True)
    ends = []
    for _ in range(SETTLING + STEPS):
        for chosen in torch.randint(len(rows), (train.micro_batches, train.micro_batch_size)).tolist():
            batch = user.collate([user.load(rows[number], True) for number in chosen])
            (user.loss(model, batch).mean() / train.micro_batches).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    return STEPS / (ends[-1] - ends[SETTLING - 1])


def main() -> None:
    with Up() as up:
        builtin, own = up.starter("audio_ssl"), up.starter("method")
        (own.parent / "requirements.txt").write_text(REQUIREMENT)
        for spec in (builtin, own):
            through_the_service(up, spec)  # which prepares the data, and builds the environment
        built, starts = environments(up), []
        for number in range(ROUNDS):
            with (own.parent / "tagger.py").open("a") as source:
                source.write(f"# edit {number}\n")
            starts.append((through_the_service(up, own), through_the_service(up, builtin)))
        ours, theirs = map(median, zip(*starts, strict=True))
        report(f"edited code to first step, {RANKS} ranks", ours, theirs, unit="s", against="a built-in", at_most=1.5)
        note(f"environments: {len(built)} built at first, and {len(environments(up) - built)} after {ROUNDS} edits")

        code, _ = install_folder(own.parent, [own.parent / "data"], up.folder / "bare")
        trust(code.paths)
        ours, theirs = map(
            median, zip(*((served(up, own), bare(own, code.digest)) for _ in range(ROUNDS)), strict=True)
        )
        report("a method of one's own", ours, theirs, unit="steps/s", against="a bare loop", at_least=0.95)


if __name__ == "__main__":
    main()
