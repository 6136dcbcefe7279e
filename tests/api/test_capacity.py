"""Users cannot starve workers, or each other. These run a real server, since callers must be able to hang up."""

import json
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from dalsegno.api import capacity
from dalsegno.api.db import database
from dalsegno.api.metrics import metrics
from dalsegno.api.scheduling import leases
from support.api import Api
from support.nodes import PretendNode
from support.waiting import until


@pytest.fixture
def api(tmp_path):
    return Api(tmp_path, "")


@pytest.fixture
def frozen_download(api, node, running, monkeypatch):
    """The path of a file in a store that answers once `thawed` is set, and the list of its `calls`."""
    run_id, attempt = running()
    node.save(attempt, 1)
    thawed, calls, stat = threading.Event(), [], api.service.store.stat
    monkeypatch.setattr(api.service.store, "stat", lambda key: (calls.append(key), thawed.wait(), stat(key))[-1])
    yield f"/checkpoints/{run_id}:1/files/part-0", thawed, calls
    thawed.set()


def ask_without_reading(http, path, token="admin"):
    line = socket.create_connection((http.base_url.host, http.base_url.port))
    line.sendall(f"GET {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
    return line


def token(api, name):
    return api.call("POST", "/tokens", 201, json={"name": name, "role": "viewer"})["token"]


def fill(api, run_id, series, points):
    with api.service.database.recording() as session:
        columns = {f"s{number}": (range(points), [n / 7 for n in range(points)]) for number in range(series)}
        metrics.add_own(session, metrics.hold(session, run_id), columns)


def test_every_thread_has_a_database_connection(api):
    connected = sum(threads for name, threads in capacity.THREADS.items() if name != "uploads")
    assert connected + len(api.service.chores) + 1 <= database.CONNECTIONS


def test_downloads_from_a_frozen_store_hold_up_nobody_and_stop_when_abandoned(api, node, frozen_download):
    path, thawed, calls = frozen_download
    with api.served() as http:
        with ExitStack() as lines:
            for _ in range(60):
                lines.enter_context(ask_without_reading(http, path))
            until(lambda: len(calls) >= 6, "the downloads to reach the store")
            assert (node.beat(), len(api.get("/runs")["items"])) == ({}, 1)
        api.get("/healthz")
        thawed.set()
        assert http.get(path).content == b"weights"
    assert len(calls) < 20


def test_overload_is_429_for_the_token_that_causes_it_and_503_for_the_rest(api, frozen_download, monkeypatch):
    path, thawed, calls = frozen_download
    monkeypatch.setattr(capacity, "PATIENCE", 0.5)
    share, tokens = capacity.THREADS["store"] // 2, [token(api, name) for name in "abc"]
    with api.served() as http, ExitStack() as lines:
        for number, (greedy, late, status) in enumerate([(tokens[0], tokens[0], 429), (tokens[1], tokens[2], 503)]):
            for _ in range(share):
                lines.enter_context(ask_without_reading(http, path, greedy))
            until(lambda held=share * (number + 1): len(calls) == held, "its share to be taken")
            reply = http.get(path, headers={"Authorization": f"Bearer {late}"})
            assert (reply.status_code, reply.headers["Retry-After"]) == (status, "2")
        thawed.set()


def test_time_in_which_no_heartbeat_could_be_answered_costs_no_lease(tmp_path, monkeypatch):
    api = Api(tmp_path, "", lease_seconds=2)
    node, run_id = PretendNode(api), api.submit()
    node.work().start(f"{run_id}-1")
    released, rounds, beat, expire = threading.Event(), [], leases.heartbeat, leases.expire
    monkeypatch.setattr(leases, "expire", lambda *given: (rounds.append(1), expire(*given)))
    monkeypatch.setattr(api.service.database, "recording", api.service.database.reading)  # so that they lock nothing
    monkeypatch.setattr(leases, "heartbeat", lambda *_: (released.wait(), 1 / 0))
    body = {"node": "a", "boot": "0"}
    with api.served() as http, ThreadPoolExecutor(50) as threads:
        try:
            for _ in range(capacity.THREADS["heartbeats"]):
                threads.submit(http.post, "/worker/heartbeat", json=body)
            until(lambda: len(rounds) > 20, "two leases to pass")
            monkeypatch.setattr(leases, "heartbeat", beat)
            assert api.run(run_id)["state"] == "running"
        finally:
            released.set()
        until(lambda: api.run(run_id)["state"] == "queued", "the lease to run out once the API can answer")


def test_a_large_reply_takes_little_memory(api, tmp_path):
    run_id = api.submit()
    fill(api, run_id, 50, 20_000)
    with api.served() as http, (tmp_path / "reply").open("wb") as file:
        tracemalloc.start()
        with http.stream("GET", f"/runs/{run_id}/metrics?max_points=1000000") as reply:
            file.writelines(reply.iter_bytes())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < (tmp_path / "reply").stat().st_size / 2
    series = json.loads((tmp_path / "reply").read_text())["series"]
    assert (len(series), series["s49"]["values"]) == (50, [n / 7 for n in range(20_000)])


def test_a_large_query_stops_when_its_caller_hangs_up(api, monkeypatch):
    run_id = api.submit()
    fill(api, run_id, 30, 20_000)
    hung_up, read, real = threading.Event(), [], metrics._read
    monkeypatch.setattr(metrics, "_read", lambda *given: (read.append(1), hung_up.wait(), real(*given))[-1])
    with api.served() as http:
        with ask_without_reading(http, f"/runs/{run_id}/metrics?max_points=1000000"):
            until(lambda: read, "the query to begin")
        api.get("/healthz")
        hung_up.set()
    assert len(read) < 10


def test_a_long_page_is_whole_though_it_is_read_in_parts(api, node, running):
    run_id, attempt = running()
    node.ship(attempt, *({"kind": "logged", "text": str(number)} for number in range(620)))
    first = api.get(f"/runs/{run_id}/logs", limit=600)
    rest = api.get(f"/runs/{run_id}/logs", limit=600, cursor=first["next_cursor"])
    assert [line["text"] for line in first["items"] + rest["items"]] == list(map(str, range(620)))
    assert (len(first["items"]), rest["next_cursor"]) == (600, None)
