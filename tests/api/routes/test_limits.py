import pytest

from dalsegno.api.jobs import logs
from dalsegno.documents import merge
from support.nodes import SPEC


def test_a_request_past_a_limit_is_refused_with_the_limit_and_stores_nothing(api):
    run_id = api.submit()
    metrics, point = f"/runs/{run_id}/metrics", {"steps": [1], "values": [1]}
    unread = {"content": iter([b"{}"]), "headers": {"Content-Length": str(10**10)}}
    huge = {"model": {"width": 16384, "heads": 64, "depth": 256}}
    for path, options, status, words in (
        (metrics, unread, 413, "32 MiB"),
        (metrics, {"content": iter([b" " * (1 << 20)] * 33)}, 413, "32 MiB"),
        (metrics, {"json": {"series": {"x" * 251: point}}}, 422, "250"),
        (metrics, {"json": {"series": dict.fromkeys(map(str, range(2001)), point)}}, 422, "2,000"),
        (metrics, {"json": {"series": {"x": {"steps": [1] * 1_000_001, "values": [1] * 1_000_001}}}}, 422, "1,000,000"),
        ("/runs", {"content": b"#" * 300_000}, 413, "256 KiB"),
        ("/runs", {"json": SPEC | {"name": "x" * 201}}, 422, "200"),
        ("/runs", {"json": SPEC | {"resources": {"nodes": 5000}}}, 422, "4096"),
        ("/runs", {"json": SPEC | {"train": {"epochs": 1e300}}}, 422, "train.epochs: a run may have 2,147,483,647"),
        ("/runs", {"json": merge(SPEC, huge)}, 422, "a model may have 1e+12"),
    ):
        assert words in api.call("POST", path, status, **options)["detail"]
    assert ([run["id"] for run in api.get("/runs")["items"]], api.get(metrics)["series"]) == ([run_id], {})


@pytest.mark.parametrize("path", ["/sweeps", "/preparations", "/evaluations"])
def test_a_body_that_is_nested_without_end_is_refused(api, path):
    for depth in (500, 100_000):
        nested = "[" * depth + "]" * depth
        body = f'{{"spec": {{"x": {nested}}}, "grid": {{"seed": [1]}}, "checkpoint": "c", "gate": {nested}}}'
        reply = api.http.post(path, content=body, headers={"Content-Type": "application/json"})
        assert reply.status_code in (400, 422), reply.text


def test_a_log_past_its_bound_loses_its_oldest_lines_and_says_so_once(api, node, running, monkeypatch):
    monkeypatch.setattr(logs, "MOST_KEPT", 300_000)
    run_id, attempt = running()
    for first in range(0, 5000, 1000):
        node.ship(attempt, *({"kind": "logged", "text": f"{n:04d}"} for n in range(first, first + 1000)))
    kept = [line["text"] for line in api.get(f"/runs/{run_id}/logs", limit=10_000)["items"]]
    assert kept == list(map(str, range(3000, 5000)))
    assert sum("oldest lines" in event["message"] for event in api.get(f"/runs/{run_id}/events")["items"]) == 1
