import pytest


def stored_steps(api, run_id):
    api.service.sweep()
    return sorted(
        {int(one.key.split("step-")[1][:8]) for one in api.service.store.list(f"runs/{run_id}") if "step-" in one.key}
    )


def test_a_checkpoint_exists_only_once_every_rank_has_uploaded(api, node, running):
    run_id, attempt = running({"resources": {"processes_per_node": 2}})
    node.save(attempt, 100, rank=1)
    assert (api.steps_saved(run_id), api.get("/evaluations")["items"]) == ([], [])
    node.save(attempt, 100, rank=0)
    checkpoint = api.get(f"/checkpoints/{run_id}:latest")
    assert [file["path"] for file in checkpoint["files"]] == ["part-0", "part-1"]
    assert [one["checkpoint_id"] for one in api.get("/evaluations", run_id=run_id)["items"]] == [checkpoint["id"]]
    assert api.http.get(f"/checkpoints/{checkpoint['id']}/files/part-1").content == b"weights"
    api.get(f"/checkpoints/{checkpoint['id']}/files/%2E%2E/%2E%2E/dalsegno.db", 404)


def test_retention_keeps_the_last_the_best_milestones_and_pins_and_never_a_nan(api, node, running):
    policy = {"keep_last": 2, "keep_best": 1, "keep_every_steps": 40, "best_by": "val/loss"}
    run_id, attempt = running({"checkpoint": policy})
    losses = {10: "NaN", 20: 1.0, 30: 5.0, 40: 4.0, 50: "-Infinity", 60: 3.0, 70: 2.0, 75: 2.0}
    for step in losses:
        node.save(attempt, step)
        node.measure(attempt, [step], "val/loss", losses.get)
        if step == 30:
            api.call("PUT", f"/checkpoints/{run_id}:30/pin")
    assert api.steps_saved(run_id) == stored_steps(api, run_id) == [20, 30, 40, 70, 75]
    assert api.get(f"/checkpoints/{run_id}:best")["step"] == 20
    assert "only its pin keeps" in api.call("DELETE", f"/checkpoints/{run_id}:30/pin?keep=true", 409)["detail"]
    assert api.get(f"/checkpoints/{run_id}:30")["pinned"]
    api.call("DELETE", f"/checkpoints/{run_id}:30/pin")
    assert stored_steps(api, run_id) == [20, 40, 70, 75]


def test_what_an_alias_an_evaluation_or_another_run_needs_stays_until_it_is_let_go(api, node, running):
    run_id, attempt = running({"checkpoint": {"keep_last": 1, "keep_best": 0}, "evaluation": {"when": "never"}})
    node.save(attempt, 10)
    api.call("PUT", "/aliases/production", json={"checkpoint": f"{run_id}:10"})
    node.save(attempt, 20)
    evaluation = api.call("POST", "/evaluations", 201, json={"checkpoint": f"{run_id}:20"})
    node.save(attempt, 30)
    child = api.submit({"init_from": f"{run_id}:30"})
    node.save(attempt, 100)
    node.finish(attempt)
    assert stored_steps(api, run_id) == [10, 20, 30, 100]
    assert "has the alias @production" in api.call("DELETE", f"/runs/{run_id}", 409)["detail"]

    api.call("PUT", "/aliases/production", json={"checkpoint": f"{run_id}:latest"})
    assert stored_steps(api, run_id) == [20, 30, 100]
    node.work().score(evaluation["id"], 0.5)
    assert stored_steps(api, run_id) == [30, 100]
    api.call("POST", f"/runs/{child}/cancel")
    node.finish(f"{child}-1", "aborted")
    assert stored_steps(api, run_id) == [100]

    assert api.get("/checkpoints/@production")["step"] == 100
    api.call("DELETE", "/aliases/production", 204)
    api.call("DELETE", f"/runs/{run_id}", 204)
    api.get(f"/runs/{run_id}", 404)
    assert (stored_steps(api, run_id), api.get("/evaluations")["items"]) == ([], [])


def test_best_goes_by_the_primary_score_and_only_the_newest_evaluation_waits(api, node, running):
    run_id, attempt = running({"checkpoint": {"keep_last": 1}, "evaluation": {"when": "every_checkpoint"}})
    node.save(attempt, 10)
    assert "has been measured by retrieval yet" in api.get(f"/checkpoints/{run_id}:best", 404)["detail"]
    for step, score in ((20, 0.9), (30, 0.4), (40, "NaN")):
        node.save(attempt, step)
        node.work().score(api.get("/evaluations")["items"][0]["id"], score)
    assert [one["state"] for one in api.get("/evaluations")["items"]] == ["succeeded"] * 3 + ["cancelled"]
    assert (api.steps_saved(run_id), api.get(f"/checkpoints/{run_id}:best")["step"]) == ([20, 40], 20)


def test_an_evaluation_request_is_refused_by_field(api, node, running):
    run_id, attempt = running()
    node.save(attempt, 10)
    for field, body in {
        "checkpoint": {"checkpoint": f"{run_id}:11"},
        "data": {"checkpoint": f"{run_id}:10", "data": "/etc"},
        "weights": {"checkpoint": f"{run_id}:10", "weights": "slow"},
    }.items():
        assert api.call("POST", "/evaluations", 422, json=body)["errors"][0]["field"] == field


def test_an_evaluation_of_a_damaged_checkpoint_fails_at_once(api, node, running):
    _, attempt = running()
    node.save(attempt, 100)
    [evaluation] = api.get("/evaluations")["items"]
    node.work().finish(f"{evaluation['id']}-1", "damaged", "crash")
    assert api.get(f"/evaluations/{evaluation['id']}")["state"] == "failed"
    assert "is damaged" in api.get(f"/checkpoints/{evaluation['checkpoint_id']}", 404)["detail"]


def test_a_run_that_was_stopped_before_any_evaluation_has_a_best_by_its_validation_loss(api, node, running):
    run_id, attempt = running({"checkpoint": {"keep_last": 3}})
    for step in (10, 20, 25):
        node.save(attempt, step)
    node.measure(attempt, [10, 20], "val/loss")
    api.call("POST", f"/runs/{run_id}/pause")
    node.finish(attempt, "stopped")
    assert api.get(f"/checkpoints/{run_id}:best")["step"] == 10


@pytest.mark.parametrize("last", [40, 100])
def test_with_early_stop_the_final_evaluation_is_of_the_best_checkpoint(api, node, running, last):
    run_id, attempt = running({"train": {"early_stop": {}}, "checkpoint": {"keep_last": 1}})
    for step, loss in {10: 3.0, 20: 1.0, 30: 2.0, last: 2.0}.items():
        node.save(attempt, step)
        node.measure(attempt, [step], "val/loss", {step: loss}.get)
    node.finish(attempt)
    [evaluation] = api.get("/evaluations", run_id=run_id)["items"]
    assert (api.steps_saved(run_id), evaluation["step"]) == ([20, last], 20)
