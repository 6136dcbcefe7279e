"""Aliases, as the page of models reads them."""

import pytest

NEVER = {"evaluation": {"when": "never"}}


@pytest.fixture
def trained(api, node, running):
    def train(name, *layers):
        run_id, attempt = running({"name": name}, NEVER, *layers)
        node.save(attempt, 100)
        node.finish(attempt)
        return run_id, api.get(f"/checkpoints/{run_id}:100")["id"]

    return train


def test_a_model_has_its_verdicts_history_and_lineage_also_after_a_run_is_deleted(api, node, trained):
    base_run, base = trained("base", {"init_from": "/data/released"})
    _, tuned = trained("tuned", {"init_from": base, "data": {"train": "/data/more"}})
    api.call("PUT", "/aliases/production", json={"checkpoint": base})
    evaluation = api.call("POST", "/evaluations", 201, json={"checkpoint": tuned, "baseline": "@production"})["id"]
    node.work().score(evaluation, 0.5, True)
    [candidate] = api.get("/models/@production")["candidates"]
    assert (candidate["version"]["run_name"], candidate["evaluation"]["verdict"]) == ("tuned", "passed")

    api.call("PUT", "/aliases/production", json={"checkpoint": tuned, "evaluation": evaluation})
    model = api.get("/models/production")
    assert (model["candidates"], [one["id"] for one in model["evaluations"]]) == ([], [evaluation])
    assert [(one["version"]["run_name"], one["evaluation_id"]) for one in model["moves"]] == [
        ("tuned", evaluation),
        ("base", None),
    ]
    assert [(one["version"]["checkpoint_id"], one["data"], one["start"]) for one in model["generations"]] == [
        (tuned, ["/data/more"], None),
        (base, ["/data/music"], "/data/released"),
    ]

    api.call("DELETE", f"/runs/{base_run}", 204)
    model = api.get("/models/production")
    assert [[one["version"]["status"] for one in model[part]] for part in ("moves", "generations")] == [
        ["committed", "deleted"]
    ] * 2


def test_a_candidate_for_a_new_name_is_listed_under_it_until_the_name_is_set(api, node, trained):
    _, checkpoint = trained("a", {"data": {"train": [{"name": name, "uri": "/data/music"} for name in "xy"]}})
    body = {"checkpoint": checkpoint, "gate": [{"score": "retrieval", "min": 0}]}
    api.call("POST", "/evaluations", 422, json=body | {"candidate_for": "no/name"})
    evaluation = api.call("POST", "/evaluations", 201, json=body | {"candidate_for": "new"})["id"]
    node.work().score(evaluation, 0.5, True)
    api.call("POST", "/evaluations", 201, json=body)
    assert [(one["name"], one["version"]) for one in api.get("/models")["items"]] == [("new", None)]
    [candidate] = api.get("/models/new")["candidates"]
    assert candidate["evaluation"]["id"] == evaluation
    assert candidate["evaluation"]["measured_on"] == "files held out from /data/music"

    api.call("PUT", "/aliases/new", json={"checkpoint": checkpoint, "evaluation": evaluation})
    model = api.get("/models/new")
    assert (model["candidates"], model["generations"][0]["data"]) == ([], ["/data/music"])


def test_a_runs_name_in_the_place_of_its_id_is_answered_with_the_id(api, trained):
    trained("voice")
    newest, _ = trained("voice")
    for path in ("/checkpoints/voice:100", "/runs/voice"):
        assert api.get(path, 404)["detail"].endswith(f"the newest with that name is {newest}")
    assert api.get("/runs/other", 404)["detail"] == "there is no run 'other'"


def test_names_that_were_removed_or_are_only_limited_are_models_too(api, trained):
    _, checkpoint = trained("a")
    for name in ("kept", "removed"):
        api.call("PUT", f"/aliases/{name}", json={"checkpoint": checkpoint})
    api.call("DELETE", "/aliases/removed", 204)
    api.call("PUT", "/alias-limits/limited", json={"to": "gate"})
    first = api.get("/models", limit=2)
    listed = first["items"] + api.get("/models", cursor=first["next_cursor"])["items"]
    assert [(one["name"], bool(one["version"]), one["limit"]) for one in listed] == [
        ("kept", True, None),
        ("limited", False, "gate"),
        ("removed", False, None),
    ]
    assert [api.get(f"/models/{name}")["move_count"] for name in ("limited", "removed")] == [0, 2]
    api.get("/models/never", 404)
