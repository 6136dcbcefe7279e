import hashlib
import io
import json
import re
import tarfile
from pathlib import Path

from support.api import Api
from support.listening import two_runs
from support.nodes import SPEC, PretendNode

RELEASED = Path(__file__).parents[2] / "releases/0.1.0/audio_ssl/checkpoint"
DATA = {"fingerprint": "abc", "sources": [], "skipped": [], "skipped_count": 0}
# They store nothing that anybody sees before `POST /uploads`.
NO_CHANGES = {"POST /uploads/missing", "POST /uploads/pieces"}
NO_CHANGES |= {"POST /path-checks"}  # a question


def test_a_deletion_is_traced_to_its_token_after_the_run_is_gone(api):
    run_id, other = api.submit({"name": "the best so far"}), api.headers_of("other")
    api.call("DELETE", f"/runs/{run_id}", 409, headers=other)
    api.call("POST", f"/runs/{run_id}/cancel")
    api.call("DELETE", f"/runs/{run_id}", 204, headers=other)
    entries = api.get("/audit", subject=run_id)["items"]
    assert [(one["action"], one["by"]) for one in entries] == [
        ("run.delete", "other"),
        ("run.cancel", "admin"),
        ("run.submit", "admin"),
    ]
    [token] = [one["id"] for one in api.get("/tokens")["items"] if one["name"] == "other"]
    assert (entries[0]["token_id"], entries[0]["details"]) == (token, {"name": "the best so far", "owner": "admin"})
    assert "; other deleted it on " in api.get(f"/runs/{run_id}", 404)["detail"]
    assert api.get("/audit", action="run", by="other", project="default")["items"] == entries[:1]
    assert (
        api.get("/audit", subject=run_id, since=entries[1]["time"], until=entries[0]["time"])["items"] == entries[1:2]
    )


def test_it_holds_no_secret_and_only_admins_see_tokens_and_webhooks(tmp_path):
    api = Api(tmp_path, "", secret_key="k" * 32)
    viewer = api.headers_of("viewer", "viewer")
    api.call("POST", "/webhooks", 201, json={"url": "https://example.com/hidden"})
    api.call("PUT", "/secrets/KEY", content="hidden", headers=api.headers_of("coder", run_code=True))
    assert not re.search("hidden|ds_|whsec", api.http.get("/audit").text)
    assert [one["action"] for one in api.call("GET", "/audit", headers=viewer)["items"]] == ["secret.set"]


def test_a_stream_of_points_is_entered_once(api):
    run_id = api.submit()
    for step in range(3):
        api.call("POST", f"/runs/{run_id}/metrics", json={"series": {"mine": {"steps": [step], "values": [1]}}})
    assert len(api.get("/audit", action="run.add_metrics")["items"]) == 1


def test_every_route_that_changes_something_leaves_an_entry(tmp_path):
    api = Api(tmp_path, "", secret_key="k" * 32)
    node, tried = PretendNode(api), set()
    api.http.headers |= api.headers_of("doer", "admin", run_code=True)

    def change(route, *parts, **options):
        method, path = route.split()
        values, before = iter(parts), api.get("/audit", limit=1)["items"]
        reply = api.http.request(method, re.sub(r"\{\w+\}", lambda _: next(values), path), **options)
        assert reply.is_success, (route, reply.text)
        after = api.get("/audit", limit=1)["items"]
        assert after != before and after[0]["by"] == "doer", route
        tried.add(route)
        return reply.json() if reply.headers.get("content-type") == "application/json" and reply.content else reply

    test = change("POST /listening-tests", json=dict(zip("ab", two_runs(node, 1), strict=True)))["id"]
    change("PUT /listening-tests/{test_id}/pairs/{number}/vote", test, "1", json={"choice": "tie"})
    for verb in ("finish", "close"):
        change(f"POST /listening-tests/{{test_id}}/{verb}", test)
    change("DELETE /listening-tests/{test_id}", test)

    run = change("POST /runs", json=SPEC)["id"]
    node.work().ship(attempt := f"{run}-1", {"kind": "started", "total_steps": 100, "data": DATA})
    for step in (10, 20):
        node.save(attempt, step)
    change("POST /runs/{run_id}/profiles", run)
    change("POST /runs/{run_id}/metrics", run, json={"series": {"mine": {"steps": [1], "values": [1]}}})
    change("PATCH /runs/{run_id}", run, json={"name": "new"})
    for route, body in (
        ("POST /evaluations", {"checkpoint": f"{run}:20"}),
        ("POST /preparations", {"spec": SPEC}),
        ("POST /probes", None),
    ):
        change(f"{route}/{{{route[6:-1]}_id}}/cancel", change(route, json=body)["id"])
    change("POST /batches/{batch_id}/cancel", change("POST /runs/{run_id}/batches", run, json={"step": 1})["id"])
    for method in ("PUT", "DELETE"):
        change(f"{method} /checkpoints/{{ref}}/pin", f"{run}:20")
        change(f"{method} /aliases/{{name}}", "live", json={"checkpoint": f"{run}:20"})
        change(f"{method} /alias-limits/{{name}}", "live", json={"to": "admins"})
        change(f"{method} /projects/{{name}}", "speech", json={"quota": 1})
        change(f"{method} /secrets/{{name}}", "KEY", content="value")
    change("DELETE /checkpoints/{ref}", f"{run}:10")
    api.service.settings.data_roots.append(str(RELEASED))
    change("POST /checkpoints", json={"method": "audio_ssl", "uri": str(RELEASED)})

    rerun = change("POST /runs/{run_id}/rerun", run)["id"]
    search = change("POST /searches", json={"spec": SPEC, "space": {"seed": [1, 2]}, "trials": 2})["id"]
    for verb in ("pause", "resume", "cancel"):
        change(f"POST /runs/{{run_id}}/{verb}", rerun)
        change(f"POST /searches/{{search_id}}/{verb}", search)
    change("DELETE /runs/{run_id}", rerun)
    change("DELETE /searches/{search_id}", search)
    swept = change("POST /sweeps", json={"spec": SPEC, "grid": {"seed": [1]}, "tag": "t"})["runs"][0]["id"]
    change("POST /runs/cancel", json={"tag": "t"})
    change("POST /runs/delete", json={"runs": [swept]})

    tarfile.open(fileobj=(archive := io.BytesIO()), mode="w").close()
    change("PUT /code/{digest}", f"sha256:{hashlib.sha256(archive.getvalue()).hexdigest()}", content=archive.getvalue())
    change("POST /uploads", content=json.dumps(["empty.wav", 0, []]))
    change("POST /gc", json={"older_than_days": 0})
    change("DELETE /webhooks/{webhook_id}", change("POST /webhooks", json={"url": "https://example.com"})["id"])
    change("DELETE /tokens/{token_id}", change("POST /tokens", json={"name": "t", "role": "viewer"})["id"])
    PretendNode(api, "b").beat(state="offline")
    for route in ("POST /nodes/{name}/drain", "DELETE /nodes/{name}/drain", "DELETE /nodes/{name}"):
        change(route, "b")
    change("POST /restore", content=change("POST /backups").content)

    paths = api.app.openapi()["paths"]
    changing = {f"{method.upper()} {path}" for path in paths for method in paths[path] if method != "get"}
    assert changing - tried == NO_CHANGES


def test_a_filter_that_can_match_nothing_is_refused(api):
    assert "run.delete" in api.get("/audit", 422, action="run.remove")["detail"]
    assert "like 2026-03-01" in api.get("/audit", 422, since="yesterday")["detail"]
    assert "before `since`" in api.get("/usage", 422, since="2027-01-01", until="2026-01-01")["detail"]
