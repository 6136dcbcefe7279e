from dalsegno.wire.protocol import samples_key
from support.nodes import SPEC, PretendNode

DATA = {"fingerprint": "abc", "sources": [], "skipped": [], "skipped_count": 0}


def test_a_sample_is_listed_once_and_served_in_ranges(api, node, running):
    run_id, attempt = running()
    api.service.store.write(f"{samples_key(run_id, 10)}/a b.wav", b"0123456789")
    record = {"kind": "rendered", "step": 10, "samples": [{"name": "a b.wav", "media_type": "audio/wav"}]}
    for _ in range(2):
        node.send(f"attempts/{attempt}/outputs", rank=0, record=record, sizes={"a b.wav": 10})
    [found] = api.get(f"/runs/{run_id}/samples")["items"]
    [sample] = found["samples"]
    for wanted, status, content in (
        ("", 200, b"0123456789"),
        ("bytes=2-4", 206, b"234"),
        ("bytes=7-", 206, b"789"),
        ("bytes=8-99", 206, b"89"),
        ("bytes=-2", 206, b"89"),
        ("bytes=0-1,4-5", 200, b"0123456789"),
    ):
        reply = api.http.get(sample["url"], headers={"Range": wanted})
        assert (reply.status_code, reply.content) == (status, content)
    api.call("GET", sample["url"], 416, headers={"Range": "bytes=10-"})


def test_a_profile_is_asked_of_the_nodes_until_every_rank_has_answered(api, node, running):
    run_id, attempt = running({"resources": {"processes_per_node": 2}})
    asked = api.call("POST", f"/runs/{run_id}/profiles", 201, json={"steps": 3})
    api.call("POST", f"/runs/{run_id}/profiles", 409)
    record = {"kind": "profiled", "profile": asked["id"], "first_step": 4, "last_step": 6, "files": []}
    for rank in range(2):
        assert node.send("heartbeat", supervising=[attempt])["profiles"] == {attempt: {"id": asked["id"], "steps": 3}}
        node.send(f"attempts/{attempt}/outputs", rank=rank, record=record, sizes={f"rank-{rank}": 1})
    assert node.send("heartbeat", supervising=[attempt])["profiles"] == {}

    api.call("POST", f"/runs/{run_id}/profiles", 201)
    node.finish(attempt, "failed", "fatal")
    lost, taken = api.get(f"/runs/{run_id}/profiles")["items"]
    assert (lost["state"], taken["state"], len(taken["files"])) == ("failed", "succeeded", 2)
    assert "a fatal fault" in lost["reason"]
    api.call("POST", f"/runs/{run_id}/profiles", 409)


def test_the_slowest_rank_is_named_with_its_node(api):
    a, b = PretendNode(api, "a", 2), PretendNode(api, "b", 2)
    run_id = api.submit({"resources": {"nodes": 2, "processes_per_node": 2}})
    a.work().start(f"{run_id}-1")
    b.claim(f"{run_id}-1")
    a.ship(f"{run_id}-1", {"kind": "measured", "step": 1, "values": {"time/slowest_rank": 2, "time/slowest_by": 0.5}})
    assert api.run(run_id)["slowest"] == {"rank": 2, "node": api.run(run_id)["attempts"][0]["nodes"][1], "seconds": 0.5}


def test_a_batch_is_listed_though_its_run_holds_every_device(api, node):
    run_id = api.submit({"resources": {"processes_per_node": 4}})
    api.call("POST", f"/runs/{run_id}/batches", 409, json={"step": 7})
    node.work().ship(f"{run_id}-1", {"kind": "started", "total_steps": 100, "data": DATA})
    api.call("POST", f"/runs/{run_id}/batches", 422, json={"step": 101})
    first, second = (api.call("POST", f"/runs/{run_id}/batches", 201, json={"step": 7})["id"] for _ in range(2))
    launch = node.work().launches[f"{first}-1"]
    assert (launch["step"], launch["fingerprint"], launch["checkpoint"]) == (7, "abc", None)
    assert (api.get(f"/batches/{second}")["state"], node.beat()) == ("queued", {})

    item = {"slot": 0, "source": "music", "example": "a.wav", "file": "/data/a.wav"}
    node.ship(f"{first}-1", {"kind": "started"}, {"kind": "batch_listing", "items": [item]})
    node.finish(f"{first}-1")
    assert api.get(f"/batches/{first}")["items"][0]["file"] == "/data/a.wav"
    assert f"{second}-1" in node.work().launches


def test_a_preparation_takes_what_is_free_and_gives_way_to_a_run(api):
    a, b = PretendNode(api, "a", 2), PretendNode(api, "b", 2)
    job = api.call("POST", "/preparations", 201, json={"spec": SPEC})["id"]
    a.work()
    b.claim(f"{job}-1")
    run_id = api.submit({"resources": {"processes_per_node": 2}})
    a.work()
    for node in (a, b):
        assert node.beat() == {f"{job}-1": "stop"}
        node.finish(f"{job}-1", "stopped")
    for _ in range(2):
        api.tick()
    assert api.run(run_id)["state"] == "starting"
    shapes = [(len(one["nodes"]), one["processes_per_node"]) for one in api.get(f"/preparations/{job}")["attempts"]]
    assert shapes == [(2, 2), (1, 2)]


def test_loader_workers_can_change_at_a_resume_and_the_batch_cannot(api):
    run_id = api.submit()
    api.call("POST", f"/runs/{run_id}/pause")
    api.call("POST", f"/runs/{run_id}/resume", 422, json={"train": {"micro_batches": 8}})
    refusal = api.call("POST", f"/runs/{run_id}/resume", 422, json={"train": {"loader_workers": -1}})
    assert refusal["errors"][0]["field"] == "train.loader_workers"
    run = api.call("POST", f"/runs/{run_id}/resume", json={"train": {"loader_workers": 7}})
    assert run["spec"]["train"]["loader_workers"] == 7
