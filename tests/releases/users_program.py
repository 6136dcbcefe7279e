"""A program written against 0.1.0, which `test_upgrade.py` runs with that release's client before and after."""

import json
import sys
import time
from pathlib import Path

import dalsegno
from dalsegno.documents import merge
from dalsegno.spec import METHODS, read_spec
from dalsegno.training.starters import write_starter

assert dalsegno.__version__ == "0.1.0"
LONG = {
    "train": {"steps": 100_000, "epochs": None, "log_every": 1, "validation_batches": 2},
    "resources": {"processes_per_node": 1},
    "samples": {"count": 1},
}
COMPARED = 10  # steps after the pause


def pause_past(client, run_id, step):
    while (run := client.run(run_id)).step < step:
        assert run.state != "failed", run.error
        time.sleep(0.1)
    client.pause(run_id)
    while (run := client.run(run_id)).state != "paused":
        assert run.state != "failed", run.error
        time.sleep(0.1)
    return run.step


def losses(client, run_id):
    series = client.metrics(run_id, ["train/loss"], max_points=100_000).series["train/loss"]
    return series.values


def shown(client, run_id):
    run = client.run(run_id).model_dump(mode="json", include={"state", "step", "latest", "attempts", "tags", "data"})
    lists = client.checkpoints(run_id), client.events(run_id), client.logs(run_id)
    return [run, losses(client, run_id), [[one.model_dump(mode="json") for one in items] for items in lists]]


def before(client, folder):
    """Of each method a paused run, and its twin, which has gone further under this release."""
    left = {"token": client.create_token("a colleague", "member").token}
    for method in METHODS:
        spec = merge(read_spec(write_starter(method, folder / method)[0]), LONG)
        run_id = client.submit(spec).id
        step = pause_past(client, run_id, 3)
        pause_past(client, twin := client.submit(spec).id, step + COMPARED)
        client.alias(method, f"{run_id}:latest")
        left[method] = {"id": run_id, "step": step, "twin": twin, "shown": shown(client, run_id)}
    (folder / "left.json").write_text(json.dumps(left))


def after(client, folder):
    left = json.loads((folder / "left.json").read_text())
    with dalsegno.Client(token=left.pop("token")) as colleague:
        for method, run in left.items():
            assert shown(colleague, run["id"]) == run["shown"], method
            colleague.resume(run["id"])
            pause_past(colleague, run["id"], end := run["step"] + COMPARED)
            ours, theirs = (losses(colleague, one)[:end] for one in (run["id"], run["twin"]))
            gap = max(abs(new / old - 1) for new, old in zip(ours, theirs, strict=True))
            print(f"{method}: resumed at step {run['step']}, and within {gap:.0e} of its twin")
            assert len(ours) == end and gap < 1e-4
            evaluation = colleague.wait(colleague.evaluate(f"@{method}"))
            assert evaluation.state == "succeeded" and evaluation.scores, evaluation.error
        changes = {"train": {"steps": left["audio_ssl"]["step"] + 2}, "evaluation": {"when": "never"}}
        assert colleague.wait(colleague.fork("@audio_ssl", changes)).state == "succeeded"
    assert (len(list(client.runs())), len(client.aliases()), len(client.nodes())) == (11, 5, 1)
    dalsegno.load(str(client.download("@audio_ssl", folder / "downloaded")))


if __name__ == "__main__":
    with dalsegno.Client() as admin:
        {"before": before, "after": after}[sys.argv[1]](admin, Path(sys.argv[2]))
