"""A researcher's week, by the commands, through the real service."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import dalsegno
from support.cluster import TOKEN
from support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def week(embedded):
    (embedded.folder / "run.json").write_text(json.dumps(embedded.spec()))
    return embedded.start(), embedded.folder / "run.json"


def reply(cluster, *words):
    return json.loads(cluster.command(*words, "--json").stdout)


def test_a_live_run_is_heard_traced_and_explained_and_stays_on_its_curve(week, assert_unharmed, tmp_path):
    cluster, _ = week
    run_id = cluster.submit_and_hold({"samples": {"every_steps": 20, "count": 3}, "train": {"debug": True}})
    until(lambda: sum(len(one.samples) for one in cluster.client.samples(run_id)) == 3, "both ranks' samples")
    cluster.command("samples", run_id, "--out", tmp_path / "heard")
    assert all(soundfile.read(tmp_path / f"heard/step-20/neighbours-{n}.wav")[0].any() for n in (1, 2, 3))

    listed = reply(cluster, "batch", run_id, 2)["items"]  # while the run holds both slots
    log = cluster.command("logs", run_id).stdout
    assert len(listed) == 8
    for one in listed:
        assert f"step 2, micro-batch {one['slot']}: tracks/{one['example']} {one['offset']:.10g} + " in log

    cluster.spawn("profile", "profile", run_id, "--steps", "2", "--out", str(tmp_path / "trace"))
    until(lambda: list(cluster.folder.glob("a/nodes/a/attempts/*/profile.json")), "the request to reach the node")
    cluster.inject(hold=35)
    assert cluster.processes["profile"].wait(120) == 0, cluster.log("profile")
    for rank in (0, 1):
        events = json.loads(gzip.decompress((tmp_path / f"trace/rank-{rank}.trace.json.gz").read_bytes()))
        assert any(event["name"] == "aten::addmm" for event in events["traceEvents"])

    cluster.command("pause", run_id)
    cluster.wait_for_state(run_id, "paused")
    cluster.inject()
    cluster.command("resume", run_id, "--set", "train.loader_workers=5")
    run = assert_unharmed(cluster, run_id)
    assert run.spec["train"]["loader_workers"] == 5
    by_module = [norm for name, norm in run.latest.items() if name.startswith("grad_norm/")]
    assert np.linalg.norm(by_module) == pytest.approx(run.latest["train/grad_norm"], rel=1e-4)
    assert min(run.latest[f"time/{part}"] for part in ("data", "compute", "communication")) > 0
    shown = cluster.command("show", run_id).stdout
    assert f"rank {run.slowest.rank} on a" in shown
    assert f"{run.parameters:,}, of which {run.trainable_parameters:,} are trained" in shown


def test_a_fork_is_its_parent_and_a_finished_run_can_be_extended_and_used(week, assert_unharmed, tmp_path, monkeypatch):
    cluster, spec = week
    parent = reply(cluster, "submit", spec, "--set", "checkpoint.keep_last=4", "--watch")["id"]
    assert_unharmed(cluster, reply(cluster, "fork", f"{parent}:20")["id"])

    assert "model.width" in cluster.command("fork", f"{parent}:20", "--set", "model.width=32", status=1).stderr
    longer = ("fork", f"{parent}:latest", "--set", "train.steps=45")
    plan = cluster.command(*longer, "--dry-run").stdout
    extended = reply(cluster, *longer, "--watch")["id"]
    cluster.command("metrics", extended, "--names", "train/lr", "--csv", tmp_path / "rates.csv")
    rates = {int(row["step"]): float(row["train/lr"]) for row in csv.DictReader((tmp_path / "rates.csv").open())}
    assert list(rates) == list(range(1, 46))
    assert f"{rates[40]:.3g} at step 40, then {rates[41]:.3g} at step 41" in plan

    manifest = cluster.spec()["data"]["train"]
    (tmp_path / "broken.wav").write_text("no audio")
    words = ("embed", f"{extended}:latest", tmp_path / "broken.wav", manifest, "--out", tmp_path / "all.npz")
    assert "broken.wav" in cluster.command(*words, status=1).stderr
    monkeypatch.setenv("DALSEGNO_URL", cluster.url)
    monkeypatch.setenv("DALSEGNO_TOKEN", TOKEN)
    saved = np.load(tmp_path / "all.npz")
    assert dalsegno.load(f"{extended}:latest").embed(str(saved["files"][3])).clip == pytest.approx(
        saved["vectors"][3], abs=1e-5
    )


def test_a_sweep_is_compared_edited_and_cancelled_by_its_tag(week):
    cluster, spec = week
    short = ("--set", "train.steps=8", "--set", "resources.processes_per_node=1", "--set", "evaluation.when=final")
    cluster.command("submit", spec, *short, "--sweep", "optimizer.lr=1e-4,3e-2", "--tag", "rates", "--watch")
    best, worst = sorted(cluster.client.runs(tag="rates"), key=lambda run: -run.scores["retrieval"])
    header, *rows = map(str.split, cluster.command("runs", "--tag", "rates", "--sort", "retrieval").stdout.splitlines())
    assert (header[-3:], [row[0] for row in rows]) == (["retrieval", "optimizer.lr", "age"], [best.id, worst.id])

    edited = reply(cluster, "edit", best.id, "--name", "winner", "--tag", "paper", "--untag", "rates", "--notes", "yes")
    assert [edited[field] for field in ("name", "tags", "notes", "owner")] == ["winner", ["paper"], "yes", "admin"]

    cluster.inject(hold=1)
    sweep = reply(cluster, "submit", spec, "--sweep", "seed=1,2,3")
    cluster.command("cancel", "--tag", sweep["tag"])
    for run in sweep["runs"]:
        cluster.wait_for_state(run["id"], "cancelled")


def test_data_is_prepared_ahead_on_two_nodes_and_a_run_and_its_model_use_it(embedded, starter, tmp_path):
    spec = starter("composer")["run.yaml"]
    shutil.copytree(Path(spec["data"]["train"]).parent, tmp_path / "songs")
    file = tmp_path / "songs" / "run.yaml"
    cluster = embedded.start_api().start_worker("a", "--address", "127.0.0.1", slots=1)
    cluster.start_worker("b", "--address", "127.0.0.1", slots=1)
    first = reply(cluster, "prepare", file)
    assert (sorted(first["attempts"][0]["nodes"]), first["reused"]) == (["a", "b"], 0)
    again = reply(cluster, "prepare", file, "--nodes", "1")
    assert (again["prepared"], again["reused"]) == (0, first["prepared"])

    short = ("train.steps=3", "resources.processes_per_node=1", "evaluation.when=never", "train.validation_batches=1")
    run_id = reply(cluster, "submit", file, *(f"--set={one}" for one in short), "--watch")["id"]
    parts = [gzip.decompress(path.read_bytes()) for path in tmp_path.glob("[ab]/cache/prepared/**/*.lines.gz")]
    assert sum(part.count(b"\n") for part in parts) == 1, "of all 400 pieces and the empty prompt, only that prompt"
    (tmp_path / "pieces.csv").write_text("seed,out\n1,first\n2,second.png\n")
    words = ("--manifest", tmp_path / "pieces.csv", "--max-tokens", "32", "--out", tmp_path / "pieces")
    cluster.command("generate", f"{run_id}:latest", *words)
    assert sorted(path.name for path in (tmp_path / "pieces").iterdir()) == ["first.mid", "second.png"]
