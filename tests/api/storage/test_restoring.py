import gzip
import json
import shutil
from pathlib import Path

import pytest

from support.api import Api
from support.nodes import PretendNode

RELEASED = Path(__file__).parents[2] / "releases/0.1.0"
NEVER = {"evaluation": {"when": "never"}}


def backup(api):
    reply = api.http.post("/backups")
    assert reply.status_code == 200, reply.text
    return reply.content


def restore(api, content, status=200, **params):
    return api.call("POST", "/restore", status, content=content, params=params)


def timeline(api, run_id):
    return "\n".join(event["message"] for event in api.get(f"/runs/{run_id}/events")["items"])


@pytest.fixture
def empty(api, tmp_path):
    """A service on SQLite with a new database, and the same store."""
    new = Api(tmp_path / "new", "", store_url=api.service.store.url)
    yield new
    new.service.database.engine.dispose()


def test_a_backup_gives_the_same_answers_in_a_new_database_and_back_in_its_own(api, node, running, empty):
    run_id, attempt = running({"name": "ünï", "tags": ["t"]})
    node.measure(attempt, range(1, 700), value=lambda step: "NaN" if step == 5 else step)
    node.ship(attempt, {"kind": "logged", "text": "a line"})
    node.save(attempt, 100)
    node.finish(attempt)
    node.work().score(api.get("/evaluations")["items"][0]["id"], 0.5, True)
    api.call("PUT", "/aliases/live", json={"checkpoint": f"{run_id}:100"})
    api.call("PUT", "/projects/default", json={"max_priority": 1})
    member = api.headers_of("member")
    parts = ("", "/metrics", "/logs", "/events", "/checkpoints")
    paths = [*(f"/runs/{run_id}{part}" for part in parts), "/evaluations", "/aliases", "/projects", "/usage"]
    before, content = [api.get(path) for path in paths], backup(api)

    for service in (empty, api):
        assert restore(service, content)["runs"] == 1
        assert [service.get(path) for path in paths] == before
        service.call("POST", "/runs", 201, json={"fork_from": "@live", "train": {"steps": 200}}, headers=member)
        times = [one["time"] for one in service.get("/audit", action="run")["items"]]
        assert len(times) == 2 and times[0] > times[1]


def test_a_lost_database_takes_the_stores_newer_checkpoints_and_runs(api, node, running, empty):
    run_id, attempt = running(NEVER, {"checkpoint": {"keep_last": 1}})
    node.save(attempt, 10)
    node.ship(attempt, {"kind": "saved", "step": 20, "files": [], "blocked_seconds": 0})  # and still uploading
    content = backup(api)
    node.save(attempt, 20)
    api.call("PUT", f"/checkpoints/{run_id}:20/pin")
    node.finish(attempt, "stopped")
    node.work().start(attempt := f"{run_id}-2", 20)
    node.save(attempt, 30)
    newer, its_attempt = running({"name": "newer", "resources": {"processes_per_node": 2}})
    for step, rank in ((5, 0), (5, 1), (6, 0)):
        node.save(its_attempt, step, rank)
    manifest = json.loads((RELEASED / "audio_ssl/checkpoint/checkpoint.json").read_text())
    written = json.dumps(manifest | {"spec": api.run(newer)["spec"]}).encode()
    api.service.store.write(f"runs/{newer}/attempt-1/step-00000005/checkpoint.json", written)
    api.service.sweep()

    report = restore(empty, content)
    empty.service.sweep()
    assert sorted(report["adopted"]) == sorted([f"{run_id}:20", f"{run_id}:30", f"{newer}:5"])
    assert (report["lost"], report["recovered"]) == ([f"{run_id}:10"], [newer])
    assert "its metrics and logs after step 20 are lost" in timeline(empty, run_id)
    assert empty.call("GET", f"/checkpoints/{run_id}:20")["pinned"]
    assert empty.http.get(f"/checkpoints/{run_id}:20/files/part-0").content == b"weights"
    assert (empty.run(newer)["state"], empty.run(newer)["name"]) == ("paused", "newer")

    empty.call("POST", f"/runs/{newer}/resume")
    launches = PretendNode(empty).work().launches
    assert {name: one["checkpoint"]["files"][0]["key"].split("/")[3] for name, one in launches.items()} == {
        f"{run_id}-3": "step-00000030",
        f"{newer}-2": "step-00000005",
    }


def test_on_a_live_service_an_attempt_that_the_backup_knows_goes_on_and_others_are_dropped(api, node, running):
    (steady, attempt), (restarted, first) = running(), running({"resources": {"max_retries": 0}})
    content = backup(api)
    node.finish(first, "stopped")
    _, unknown = running()
    restore(api, content)
    assert node.beat() == {f"{restarted}-2": "drop", unknown: "drop"}
    node.launches = {attempt: node.launches[attempt]}
    assert (api.run(steady)["state"], list(node.work().launches)) == ("running", [attempt, f"{restarted}-3"])


def test_it_undoes_neither_a_revocation_nor_the_accounts(api, node, running, monkeypatch):
    monkeypatch.setattr("dalsegno.api.access.auth.REMEMBERED_SECONDS", 0)
    revoked = api.call("POST", "/tokens", 201, json={"name": "gone", "role": "member"})
    content = backup(api)
    api.call("DELETE", f"/tokens/{revoked['id']}", 204)
    later, _ = running()
    restore(api, content)
    api.call("GET", "/me", 401, headers={"Authorization": f"Bearer {revoked['token']}"})
    assert [one["action"] for one in api.get("/audit", limit=3)["items"]] == [
        "database.restore",
        "run.submit",
        "token.revoke",
    ]
    [charged] = api.get("/usage", by="run")["items"]
    assert (charged["run_id"], api.get("/usage", by="run")["items"]) == (later, [charged])


def test_a_run_whose_checkpoints_are_gone_does_not_start_over_unasked(api, node, running):
    run_id, attempt = running()
    node.save(attempt, 10)
    content = backup(api)
    node.finish(attempt, "failed", "fatal")
    api.call("DELETE", f"/runs/{run_id}", 204)
    api.service.sweep()
    assert restore(api, content)["lost"] == [f"{run_id}:10"]
    assert (api.run(run_id)["state"], api.steps_saved(run_id)) == ("paused", [])


def test_a_checkpoint_that_the_sweep_is_about_to_take_does_not_come_back(api, node, running):
    run_id, attempt = running(NEVER, {"checkpoint": {"keep_last": 1}})
    node.save(attempt, 10)
    content = backup(api)
    node.save(attempt, 20)
    assert restore(api, content)["lost"] == [f"{run_id}:10"]
    api.service.sweep()
    stored = {one.key.split("/")[3] for one in api.service.store.list(f"runs/{run_id}")}
    assert (api.steps_saved(run_id), stored) == ([20], {"step-00000020"})


def test_a_store_that_is_not_mounted_or_a_damaged_file_changes_nothing(api, node, running):
    node.save(running()[1], 10)
    content, later = backup(api), api.submit()
    shutil.move(store := api.service.store.url, f"{store}.away")
    assert "is it mounted" in api.get("/storage")["warnings"][0]
    assert "--store-is-lost" in restore(api, content, 409)["detail"]
    altered = content.replace(b"audio_ssl-tiny", b"audio_ssl-tinx")
    for damaged in (b"", b"a text", content[: len(content) // 2], gzip.compress(content), altered):
        assert "no backup, or a damaged one" in restore(api, damaged, 422)["detail"]
    planned = restore(api, content, store_is_lost=True, dry_run=True)
    api.run(later)
    assert restore(api, content, store_is_lost=True) == planned
    shutil.move(f"{store}.away", store)
    assert api.call("POST", "/gc")["items"] == []
    assert restore(api, backup(api))["adopted"] == planned["lost"] != []


def test_the_database_of_a_release_is_a_backup_and_its_hours_are_accounted_for(api):
    restore(api, gzip.decompress((RELEASED / "dalsegno.db.gz").read_bytes()), store_is_lost=True)
    runs = api.get("/runs")["items"]
    charged = {one["run_id"] for one in api.get("/usage", by="run")["items"] if one["cpu_hours"] > 0}
    assert charged >= {run["id"] for run in runs if run["attempts"]} != set()
    assert None not in {one["project"] for one in api.get("/usage")["items"]}


def test_what_was_pinned_or_aliased_since_the_backup_is_not_lost(api, node, running):
    run_id, attempt = running({"checkpoint": {"keep_last": 2}})
    node.save(attempt, 10)
    content = backup(api)
    api.call("PUT", f"/checkpoints/{run_id}:10/pin")
    for step in (20, 30):
        node.save(attempt, step)
    aliased = api.call("PUT", "/aliases/best", json={"checkpoint": f"{run_id}:30"})["checkpoint_id"]
    assert restore(api, content)["warnings"] == [f"@best pointed at {aliased}, and is gone"]
    node.resend(attempt)
    for step in (40, 50, 60):
        node.save(attempt, step)
    api.service.sweep()
    assert (api.steps_saved(run_id), api.get(f"/checkpoints/{aliased}")["step"]) == ([10, 30, 50, 60], 30)


def test_secrets_that_the_apis_key_does_not_open_are_pointed_out(tmp_path):
    old, new = (Api(tmp_path / key, "", secret_key=key * 32) for key in "ab")
    old.call("PUT", "/secrets/KEY", content="value", headers=old.headers_of("coder", run_code=True))
    assert restore(old, backup(old))["warnings"] == []
    assert "DALSEGNO_SECRET_KEY" in restore(new, backup(old))["warnings"][0]
