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
