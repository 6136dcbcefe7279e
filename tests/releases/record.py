"""Writes this version's folder. See the README beside it."""

import gzip
import json
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path

from sqlalchemy import func, select

import dalsegno
from dalsegno.api.db.tables import Base
from dalsegno.documents import merge
from dalsegno.spec import METHODS, read_spec
from dalsegno.training.starters import write_starter
from support.api import Api
from support.listening import Listener, two_runs
from support.nodes import SPEC, PretendNode
from support.surface import surface
from support.training import train
from support.trials import TrialNode
from support.uploads import may_run_code, script, upload

FOLDER = Path(__file__).parent / dalsegno.__version__
SHORT = {
    "train": {"steps": 4, "epochs": None, "validation_batches": 2},
    "optimizer": {"warmup_steps": 1, "lr": 0.01},
    "emas": [{"name": "slow", "decay": 0.5}],
    "evaluation": {"when": "never"},
}
_STACK = {"width": 8, "depth": 1, "heads": 2}
SMALLEST = {
    "audio_ssl": {**_STACK, "predictor_width": 8, "predictor_depth": 1, "clip_frames": 16},
    # With no captions, since a checkpoint only names its text encoder and the starter's will be gone.
    "composer": {"width": 8, "layers": 1, "heads": 2, "target": "infill", "text_encoder": "google-t5/t5-small"},
    "audio_diffusion": {"width": 8, "depth": 1, "head_size": 4},
    "tts": dict.fromkeys(("llm", "patch_encoder", "flow_head"), _STACK | {"ffn_width": 8}),
    "world_model": {**_STACK, "head_width": 8},
}
DATA = {"fingerprint": "abc", "sources": [], "skipped": [{"file": "a.wav", "reason": "silent"}], "skipped_count": 1}


def zipped(name, content):
    (FOLDER / name).write_bytes(gzip.compress(content, mtime=0))


def record_checkpoint(method, scratch):
    spec = merge(read_spec(write_starter(method, scratch / "data")[0]), SHORT, {"model": SMALLEST[method]})
    trained = train(scratch / "out", spec, ranks=2)
    shutil.copytree(trained.final, FOLDER / method / "checkpoint")
    spec = merge(spec, {"resources": {"processes_per_node": 2, "device": "cpu"}})
    written = {"spec": spec, "val/loss": trained.series("val/loss")[4]}
    (FOLDER / method / "run.json").write_text(json.dumps(written, indent=2) + "\n")


def fill(api):
    """A run that was retried, profiled, evaluated, edited and forked. Returns its id and the fork's."""
    node = PretendNode(api, slots=2)
    api.call("POST", "/webhooks", 201, json={"url": "https://ci.example.com/hook"})
    run = api.submit({"name": "Dvořák", "tags": ["paper"], "train": {"steps": 1000}, "checkpoint": {"keep_last": 1}})
    for number, first, last in ((1, 0, 700), (2, 600, 1000)):
        attempt = f"{run}-{number}"
        node.work().ship(attempt, {"kind": "started", "step": first, "total_steps": 1000, "data": DATA})
        node.measure(attempt, range(first + 1, last + 1), value=lambda step: "NaN" if step == 77 else 1 / step)
        node.ship(attempt, {"kind": "logged", "text": f"from step {first}"})
        profile = api.call("POST", f"/runs/{run}/profiles", 201)["id"]
        for record in (
            {"kind": "profiled", "profile": profile, "first_step": first + 1, "last_step": first + 5, "files": []},
            {"kind": "rendered", "step": last, "samples": [{"name": "a.wav", "media_type": "audio/wav"}]},
        ):
            node.send(f"attempts/{attempt}/outputs", rank=0, record=record, sizes={"a": 1})
        node.save(attempt, 600 if number == 1 else last)
        node.finish(attempt, *(("failed", "crash") if number == 1 else ()))
    node.work().score(api.get("/evaluations")["items"][0]["id"], 0.5, True)
    api.call("PUT", "/aliases/production", json={"checkpoint": f"{run}:1000"})
    api.call("PATCH", f"/runs/{run}", json={"notes": "The one to beat"})
    api.call("POST", f"/runs/{run}/metrics", json={"series": {"mine": {"steps": [3], "values": ["-Infinity"]}}})
    fork = api.call("POST", "/runs", 201, json={"fork_from": "@production", "train": {"steps": 1100}})["id"]
    api.call("POST", f"/runs/{fork}/cancel")
    api.call("POST", "/preparations", 201, json={"spec": SPEC})
    node.work()  # so that one attempt is live
    code = api.get("/runs", method="script")["items"][0]["spec"]["code"]
    node.send(f"builds/{code}", error=None)  # a node's builds go when it starts anew, as this one has
    return run, fork


def fill_for_teams(api):
    """A listening test, a search, users' code and a project's rules. Returns the paths that show them."""
    node = TrialNode(api)
    a, b = two_runs(node, 2)
    test = api.call("POST", "/listening-tests", 201, json={"a": a, "b": b})["id"]
    Listener(api, test, "a listener").vote(lambda caption: "a")
    api.call("POST", f"/listening-tests/{test}/close")
    search = node.search(spec=merge(SPEC, {"train": {"steps": 80}, "evaluation": {"when": "never"}}), trials=2)
    node.play(search)
    api.call("PUT", "/projects/speech", json={"quota": 2, "max_priority": 3, "members": ["a listener"]})
    api.call("PUT", "/alias-limits/release", json={"to": "admins"})
    may_run_code(api)
    api.call("PUT", "/secrets/HF_TOKEN", content="not a real one")
    run = api.call("POST", "/runs", 201, json=script(code := upload(api)))["id"]
    node.send(f"checks/{run}", problems=[], packages={code: ["tone==1.0"]})
    api.call("POST", f"/runs/{run}/cancel")
    api.call("POST", "/path-checks", 201, json={"spec": SPEC})
    lists = ["/secrets", "/alias-limits", "/audit", "/projects"]
    return [*lists, f"/listening-tests/{test}", f"/searches/{search}", f"/runs/{run}", f"/code/{code}"]


def record_database(scratch):
    api = Api(scratch, "", secret_key="a key that serves for this record alone")
    of_teams, runs = fill_for_teams(api), fill(api)
    with api.service.database.reading() as session:
        empty = [t.name for t in Base.metadata.sorted_tables if not session.scalar(select(func.count()).select_from(t))]
    assert not empty, f"give these tables a row: {empty}"
    parts = ("", "/metrics", "/metrics?max_points=10", "/logs", "/events", "/samples", "/profiles", "/checkpoints")
    paths = [f"/runs/{run}{part}" for run in runs for part in parts]
    paths += ["/runs?sort=primary", "/runs?tag=paper", "/evaluations", "/preparations", "/nodes", "/tokens", *of_teams]
    replies = {path: api.call("GET", path) for path in (*paths, "/webhooks", "/aliases", "/aliases/production/history")}
    for checkpoint in replies[f"/runs/{runs[0]}/checkpoints"]["items"]:
        del checkpoint["uri"]  # which follows from where the store is
    zipped("replies.json.gz", json.dumps(replies).encode())
    zipped("surface.json.gz", json.dumps(surface(api.app.openapi())).encode())
    sqlite3.connect(scratch / "dalsegno.db").execute("VACUUM INTO ?", [str(scratch / "copy.db")])
    zipped("dalsegno.db.gz", (scratch / "copy.db").read_bytes())


if __name__ == "__main__":
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(DALSEGNO_HOME=home, GLOO_SOCKET_IFNAME="lo")
        record_database(Path(home))
        for method in METHODS:
            record_checkpoint(method, Path(home, method))
