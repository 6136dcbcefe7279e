import pytest


@pytest.fixture
def parent(api, node, running):
    """A finished run with enough points to fill chunks, and checkpoints at steps 50 and 100."""
    run_id, attempt = running({"evaluation": {"when": "never"}})
    node.measure(attempt, range(1, 701), "train/lr")
    node.measure(attempt, range(1, 101))
    api.call("POST", f"/runs/{run_id}/metrics", json={"series": {"mine": {"steps": [1], "values": [1]}}})
    node.save(attempt, 50)
    node.save(attempt, 100)
    node.finish(attempt)
    return run_id


def steps(api, run_id):
    return {name: series["steps"] for name, series in api.get(f"/runs/{run_id}/metrics")["series"].items()}


def test_a_fork_loads_its_parents_checkpoint_and_keeps_its_history_after_the_parent_is_deleted(api, node, parent):
    fork = api.call("POST", "/runs", 201, json={"fork_from": f"{parent}:50"})
    checkpoint, attempt = api.get(f"/checkpoints/{parent}:50")["id"], f"{fork['id']}-1"
    assert fork["forked_from"] == {"run_id": parent, "checkpoint_id": checkpoint, "step": 50}
    assert (fork["step"], fork["latest"]) == (50, {"train/loss": 50, "train/lr": 50})
    assert node.work().launches[attempt]["checkpoint"]["id"] == checkpoint
    api.call("DELETE", f"/runs/{parent}", 409)

    node.start(attempt, 50)
    node.measure(attempt, range(51, 101), value=lambda step: -step)
    node.save(attempt, 100)
    node.finish(attempt)
    assert steps(api, parent)["train/lr"] == list(range(1, 701))
    api.call("DELETE", f"/runs/{parent}", 204)
    assert steps(api, fork["id"]) == {"train/loss": list(range(1, 101)), "train/lr": list(range(1, 51))}
    line = api.run(fork["id"])["sparkline"]
    assert (line[0], line[-1]) == (1, -100)


def test_the_dry_run_gives_the_rate_on_both_sides_of_the_join(api, parent):
    changes = {"fork_from": f"{parent}:latest", "train": {"steps": 200}, "optimizer": {"lr": 1, "floor": 0.5}}
    join = api.call("POST", "/runs?dry_run=true", json=changes)["join"]
    assert (join["step"], join["lr_after"]) == (100, 0.5)
    assert 0 < join["lr_before"] < 1e-4


def test_a_fork_that_cannot_be_made_is_a_422(api, parent):
    for document, field in (
        ({"fork_from": f"{parent}:50", "model": {"depth": 9}}, "model.depth"),
        ({"fork_from": f"{parent}:latest"}, "train.steps"),
        ({"fork_from": f"{parent}:7"}, "fork_from"),
        ({"fork_from": "/data/folder"}, "fork_from"),
        ({"fork_from": 7}, "fork_from"),
    ):
        assert [error["field"] for error in api.call("POST", "/runs", 422, json=document)["errors"]] == [field]


def test_a_fork_never_starts_afresh_when_its_parent_has_gone(api, parent):
    fork = api.call("POST", "/runs", 201, json={"fork_from": f"{parent}:50"})["id"]
    api.call("POST", f"/runs/{fork}/cancel")
    api.call("DELETE", f"/runs/{parent}", 204)
    assert "is gone" in api.call("POST", f"/runs/{fork}/resume", 409)["detail"]
