"""Searches through the API, on a node whose trials follow a formula."""

import math

import pytest
from sqlalchemy import delete

from dalsegno.api.db.tables import Job, Node, Search
from dalsegno.api.runs import chains
from dalsegno.api.searches import driver, proposals, space
from dalsegno.documents import merge
from support.api import Api
from support.trials import BASE, RATES, TrialNode, bowl
from support.uploads import script, upload


@pytest.fixture(scope="module")
def shared_api(tmp_path_factory):
    """On SQLite alone. The first test, which goes through all the tables, has its own, and runs on both databases."""
    yield (api := Api(tmp_path_factory.mktemp("searches"), ""))
    api.service.database.engine.dispose()


def anew(api, **options):
    with api.service.database.deciding() as session:
        for table in (Search, Job, Node):
            session.execute(delete(table))
    api.service.is_personal = False
    return TrialNode(api, **options)


@pytest.fixture
def node(shared_api):
    return anew(shared_api)


def shown(node, search_id):
    return node.api.get(f"/searches/{search_id}")


def column(search, name):
    return [trial[name] for trial in search["trials"]]


def record(search):
    """All of it that must not depend on timing."""
    kept = ("params", "state", "stopped_early", "step", "outcome", "value", "marks")
    return [column(search, name) for name in kept], column(search, "run_id").index(search["best"])


def in_turn(**curves):
    """The trials follow these curves in the order of their numbers, whatever their points."""
    return lambda spec, step: list(curves.values())[int(spec["name"].split("#")[1].split()[0])](step)


def test_poor_trials_are_cut_at_their_rungs_and_only_the_best_is_evaluated(api):
    node = TrialNode(api)
    search = node.play(node.search(trials=5, parallel=2))
    assert (search["state"], search["rungs"], search["ended_trials"]) == ("succeeded", [5, 20], 5)
    assert set(column(search, "state")) == {"succeeded"}
    cut = [trial for trial in search["trials"] if trial["stopped_early"]]
    losses = [bowl({"optimizer": {"lr": params["optimizer.lr"]}}, 5) for params in column(search, "params")]
    beaten = [n for n, loss in enumerate(losses) if sum(other < loss for other in losses[:n]) > n // 4]
    assert [trial["number"] for trial in cut if trial["step"] == 5] == beaten != []
    assert node.steps_made == sum(column(search, "step"))
    for trial in cut:
        run = api.run(trial["run_id"])
        assert api.steps_saved(run["id"])[-1] == run["step"] == trial["marks"][-1]["rung"]
        assert (run["stopped_early"], run["search_id"], run["tags"]) == (True, search["id"], [search["id"]])
        assert run["reason"].startswith(f"cut at step {run['step']}: its val/loss")
    nearest = min(search["trials"], key=lambda trial: abs(math.log10(trial["params"]["optimizer.lr"]) + 3))
    assert (search["best"], nearest["step"]) == (nearest["run_id"], 80)
    assert [one["run_id"] for one in api.get("/evaluations")["items"]] == [search["best"]]

    fork = api.call("POST", "/runs", 201, json={"fork_from": f"{cut[0]['run_id']}:latest"})
    assert (fork["step"], fork["total_steps"], fork["search_id"]) == (cut[0]["step"], 80, None)
    [listed] = api.get("/searches", state="succeeded")["items"]
    assert (listed["best"], listed["best_value"]) == (search["best"], nearest["value"])
    api.call("DELETE", f"/searches/{search['id']}", 204)
    assert (api.get("/searches")["items"], api.run(search["best"])["state"]) == ([], "succeeded")


def test_points_cuts_and_best_do_not_depend_on_the_pace_of_trials_or_on_the_devices(node, monkeypatch):
    """The first trial runs whole. In one search it ends after later points are proposed, and in the other before."""
    monkeypatch.setattr(proposals, "RANDOM_START", 1)  # so that the points depend on what is known
    plan = {"trials": 5, "parallel": 2, "better": "highest"}
    search_id = node.search(**plan)
    first, _ = node.drive()
    node.advance(first, 60)
    while others := [attempt for attempt in node.drive() if attempt != first]:
        node.advance(*others)
    assert len(shown(node, search_id)["trials"]) >= 3
    expected = node.play(search_id)
    *earlier, last = column(expected, "params")
    assert last != proposals.propose(space.parse(RATES), 0, earlier, [])
    other = anew(node.api, slots=1)
    assert record(other.play(other.search(**plan))) == record(expected)


def test_a_trial_that_is_ahead_of_an_earlier_one_waits_at_its_rung_without_a_device(node):
    node.curve = in_turn(first=lambda step: 2, better=lambda step: 1, worse=lambda step: 3)
    search_id = node.search(trials=3, parallel=3)
    first, better, worse = node.drive(4)
    node.advance(better)
    assert node.drive() == [first, worse]
    waiting = shown(node, search_id)["trials"][1]
    assert (waiting["state"], waiting["step"]) == ("queued", 5)
    assert waiting["reason"] == "waiting for earlier trials to reach step 5"
    node.advance(worse)  # the second has beaten it, whatever the first does
    node.drive()
    assert column(shown(node, search_id), "outcome") == [None, None, "cut"]
    assert column(node.play(search_id), "step") == [80, 80, 5]


def test_no_trial_is_cut_during_its_own_warm_up(node):
    search = node.play(node.search(space={"optimizer.warmup_steps": [0, 10, 30]}, trials=3))
    assert search["rungs"] == [5, 20, 35]
    first = {(one["params"]["optimizer.warmup_steps"], one["marks"][0]["step"]) for one in search["trials"]}
    assert first == {(0, 5), (10, 20), (30, 35)}
    early = node.search(space={"optimizer.warmup_steps": [10, 30]}, trials=2, rungs=[5, 40])
    assert "rungs: no trial is judged up to step 10" in str(shown(node, early)["warnings"])


def test_a_range_that_changes_what_is_validated_gets_a_warning(node):
    search = node.search(space={"model.clip_frames": [64, 128]}, trials=2)
    assert "model.clip_frames: it may change what val/loss is measured on" in str(shown(node, search)["warnings"])


def test_nan_and_failure_rank_last_and_the_highest_may_be_the_best(node):
    node.series = "val/accuracy"
    node.curve = in_turn(
        nan=lambda step: math.nan,
        fails=lambda step: 0.1 if step < 50 else None,
        good=lambda step: 0.5,
        diverges=lambda step: 0.6 if step < 80 else math.inf,
        poor=lambda step: 0.2,
    )
    search = node.play(node.search(trials=5, metric="val/accuracy", better="highest", evaluate=3))
    assert column(search, "outcome") == ["cut", "failed", "finished", "finished", "cut"]
    assert column(search, "value") == [None, None, 0.5, None, 0.2]
    runs = column(search, "run_id")
    assert (search["state"], search["best"]) == ("succeeded", runs[2])
    assert {one["run_id"] for one in node.api.get("/evaluations")["items"]} == {runs[2], runs[4]}
    assert "--better highest" not in str(search["warnings"])
    assert "--better highest" in str(shown(node, node.search(metric="val/accuracy"))["warnings"])


def test_a_search_whose_trials_all_fail_says_why(node):
    node.curve = lambda spec, step: None
    search = node.play(node.search(trials=2))
    assert (search["state"], search["best"]) == ("failed", None)
    assert "a fatal fault" in search["reason"]


def test_a_cut_trial_that_lost_its_work_goes_back_to_its_rung_and_saves(node):
    node.curve = in_turn(first=lambda step: 1, second=lambda step: 2)
    search_id = node.search(trials=2)
    node.advance(*node.drive())
    [second] = node.drive()
    node.advance(second, 5, is_deaf=True)
    node.finish(second, "failed", "crash")
    node.curve = lambda spec, step: 0  # as a GPU may give another value the second time
    trial = node.play(search_id)["trials"][1]
    assert (trial["outcome"], trial["value"], node.api.steps_saved(trial["run_id"])) == ("cut", 2, [5])


def test_a_trainer_that_runs_past_its_rung_is_told_to_stop_and_judged_by_the_rung(node):
    node.curve = in_turn(first=lambda step: 1, second=lambda step: 2 if step == 5 else 0)
    search_id = node.search(trials=2)
    node.advance(*node.drive())
    [second] = node.drive()
    node.advance(second, 30, is_deaf=True)
    node.drive()
    assert node.beat() == {second: "stop"}
    node.stop(second)
    search = node.play(search_id)
    assert (column(search, "step"), column(search, "value")) == ([80, 30], [1, 2])


def test_a_search_is_paused_cancelled_and_resumed_as_a_whole(node):
    def ask(verb, status=200):
        return node.api.call("POST", f"/searches/{search_id}/{verb}", status)

    node.curve = in_turn(first=lambda step: 1, better=lambda step: 0, worse=lambda step: 2)
    search_id = node.search(trials=3, parallel=2)
    first, second = node.drive(3)
    node.advance(first, 10)
    assert (ask("pause")["requested"], node.beat()) == ("pause", {first: "stop", second: "stop"})
    node.stop(first), node.stop(second)
    assert node.drive() == []
    assert [(paused := shown(node, search_id))["state"], *column(paused, "state")] == ["paused"] * 3

    assert ask("resume")["state"] == "running"
    live = node.drive()
    assert (ask("cancel")["requested"], node.beat()) == ("cancel", dict.fromkeys(live, "drop"))
    ask("resume", 409), node.api.call("DELETE", f"/searches/{search_id}", 409)
    for attempt in live:
        node.finish(attempt, "aborted")
    assert node.drive() == []
    assert [(cancelled := shown(node, search_id))["state"], *column(cancelled, "state")] == ["cancelled"] * 3

    ask("resume")
    assert column(node.play(search_id), "step") == [80, 80, 5]
    ask("cancel", 409)


def test_a_trial_that_is_cancelled_or_deleted_ends_nothing_else(node):
    node.curve = in_turn(best=lambda step: 1, cancelled=lambda step: 0, poor=lambda step: 2)
    search_id = node.search(trials=3)
    node.advance(*node.drive())
    [second] = node.drive()
    node.api.call("POST", f"/runs/{second[:10]}/cancel")
    node.finish(second, "aborted")
    for run_id in column(shown(node, search_id), "run_id"):
        node.api.call("DELETE", f"/runs/{run_id}", 204)
    search = node.play(search_id)
    assert column(search, "deleted") == [True, True, False]
    assert column(search, "outcome") == ["finished", "failed", "cut"]  # the first is still a rival
    assert (search["state"], search["best"]) == ("succeeded", search["trials"][2]["run_id"])


@pytest.mark.parametrize(
    ("field", "written", "words"),
    [
        ("optimizer.lr", "uniform:0:1", "optimizer.lr=0;"),
        ("optimizer.lr", "log:0:1", "above 0"),
        ("optimizer.lr", "log:1:1e-3", "less than"),
        ("optimizer.lr", "log:1e-3:inf", "within"),
        ("optimizer.lr", "log:1e-3", "two numbers"),
        ("optimizer.lr", "loguniform:1e-4:1e-2", "no range"),
        ("optimizer.lr", [], "no range"),
        ("optimizer.lrr", "log:1e-4:1e-2", "did you mean 'lr'"),
        ("optimizer.floor", "uniform:0.5:1.5", "optimizer.floor=1.5"),
        ("optimizer.schedule", "cosine,cosin,linear", "optimizer.schedule=cosin;"),
        ("optimizer.warmup_steps", "uniform:0:100", "optimizer.warmup_steps="),
        ("optimizer.warmup_steps", "int:0.5:9", "whole numbers"),
        ("model.width", "int:32:64", "model.width=33"),
        ("optimizer.lr", "1e-3,.nan", "finite"),
        ("seed", list(range(65)), "64 values"),
    ],
)
def test_a_range_that_the_spec_would_refuse_is_refused_at_once(shared_api, field, written, words):
    [error] = shared_api.call("POST", "/searches", 422, json={"spec": BASE, "space": {field: written}, "trials": 2})[
        "errors"
    ]
    assert (error["field"], words in error["message"]) == (field, True), error


def test_a_point_is_named_only_for_what_it_brought_about(shared_api):
    body = {"spec": merge(BASE, {"optimizer": {"floor": 7}}), "space": {"optimizer.lr": "uniform:0:1"}, "trials": 2}
    errors = shared_api.call("POST", "/searches", 422, json=body)["errors"]
    named = {error["field"]: "at optimizer.lr=0;" in error["message"] for error in errors}
    assert named == {"optimizer.lr": True, "optimizer.floor": False}


def test_a_point_that_the_spec_refuses_later_is_a_failed_trial(node, monkeypatch):
    search_id = node.search(trials=2)
    with monkeypatch.context() as patch:
        patch.setattr(driver, "propose", lambda *_: {"optimizer.lr": -1.0})
        node.drive(1)
    refused, other = node.play(search_id)["trials"]
    assert (refused["run_id"], refused["state"], other["outcome"]) == (None, "failed", "finished")
    assert refused["reason"].startswith("optimizer.lr: ")


def test_a_search_by_validation_is_refused_if_its_trials_never_validate(node):
    unvalidated = merge(BASE, {"train": {"validate_every": None}})
    assert "no trial would log val/loss" in node.search(422, spec=unvalidated)["detail"]
    node.search(spec=unvalidated, metric="train/loss")


def test_a_misspelt_metric_is_refused_or_fails_the_search_at_the_first_validation(node):
    for metric, words in (("val/los", "did you mean 'val/loss'"), ("loss", "logs no"), ("retrieval", "is a score")):
        [error] = node.search(422, metric=metric)["errors"]
        assert (error["field"], words in error["message"]) == ("metric", True)
    search_id = node.search(metric="val/nothing")
    node.advance(*(live := node.drive()), 5)
    node.drive()
    search = shown(node, search_id)
    assert (search["state"], node.beat()) == ("failed", dict.fromkeys(live, "drop"))
    assert "it has logged no 'val/nothing'" in search["reason"]


def test_a_script_runs_alone_until_its_length_is_known_and_a_near_miss_of_its_metric_is_told(node):
    node.api.service.is_personal = True
    spec = merge(script(upload(node.api)), {"script": {"params": {"warmup_steps": 10}}})
    node.curve, rates = lambda spec, step: spec["script"]["params"]["lr"], {"script.params.lr": "log:1e-4:1"}
    search_id = node.search(spec=spec, space=rates, trials=2, parallel=2)
    [first] = node.drive(3)
    node.advance(first, 40)
    assert node.drive() == [first]
    assert "job.set_total_steps" in shown(node, search_id)["reason"]
    search = node.play(search_id)
    assert (search["rungs"], search["trials"][1]["marks"][0]["step"]) == ([11, 20], 15)

    search_id = node.search(spec=spec, space=rates, metric="val/los")
    node.advance(*node.drive(), 5)
    assert "did you mean 'val/loss'" in shown(node, search_id)["warnings"][0]
    search = node.play(search_id)
    assert (search["state"], len(search["trials"])) == ("failed", 1)


def test_a_search_waits_for_the_run_that_it_starts_from_and_fails_with_it(node):
    parent = node.api.submit(BASE)
    search_id = node.search(spec={"fork_from": f"{parent}:final", "train": {"steps": 160}}, parallel=2)
    [training] = node.drive(3)
    assert (shown(node, search_id)["rungs"], len(shown(node, search_id)["trials"])) == (None, 1)
    assert shown(node, search_id)["reason"] == f"waiting for run {parent} to succeed"
    node.finish(training, "failed", "fatal")
    chains.advance(node.api.service.database, None, node.api.service.check_again)
    search = node.play(search_id)
    assert (search["state"], len(search["trials"])) == ("failed", 1)
    assert f"run {parent} failed: a fatal fault" in search["reason"]


def test_a_trial_that_may_stop_on_a_plateau_is_ranked_by_its_best_checkpoint(node):
    node.curve = lambda spec, step: abs(step - 40)
    search_id = node.search(
        spec=merge(BASE, {"train": {"early_stop": {"metric": "val/loss", "patience": 9}}}), trials=1
    )
    [only] = node.drive()
    node.advance(only, 40)
    node.save(only, 40)
    assert node.play(search_id)["best_value"] == 0


def test_all_trials_start_from_the_checkpoint_that_was_meant_at_submission(node):
    parent = node.api.submit(BASE, {"checkpoint": {"keep_last": 1, "keep_best": 0}, "evaluation": {"when": "never"}})
    [training] = node.drive()
    node.start(training)
    node.save(training, 40)
    search_id = node.search(spec={"fork_from": f"{parent}:latest"}, trials=2)
    _, first = node.drive()
    node.save(training, 60)
    node.finish(training)
    node.advance(first)
    search = node.play(search_id)
    assert search["rungs"] == [45, 50]
    assert [node.api.run(run_id)["forked_from"]["step"] for run_id in column(search, "run_id")] == [40, 40]
    assert node.api.steps_saved(parent) == [60]


def test_a_search_that_the_service_cannot_handle_harms_no_other(node, monkeypatch):
    propose = driver.propose
    monkeypatch.setattr(driver, "propose", lambda space, seed, *rest: propose(space, 1 // seed, *rest))
    bad, good = node.search(seed=0), node.search(seed=1, trials=2)
    with pytest.raises(ExceptionGroup, match=f"in search {bad}"):
        node.drive()
    assert "ZeroDivisionError" in shown(node, bad)["reason"]
    assert (shown(node, bad)["state"], node.play(good)["state"]) == ("failed", "succeeded")


def test_a_request_may_be_repeated_and_needs_the_rights_of_its_runs(node):
    key = {"Idempotency-Key": "nightly"}
    assert node.search(headers=key) == node.search(200, headers=key)
    node.search(409, headers=key, trials=7)
    member = node.api.call("POST", "/tokens", 201, json={"name": "ann", "role": "member"})["token"]
    node.search(403, {"Authorization": f"Bearer {member}"}, space={"env": [{}, {"A": "b"}]})
    assert node.search(422, space={"data.train": ["/data/a", "/etc"]})["errors"][0]["field"] == "data.train"
    assert node.search(422, spec=merge(BASE, {"name": "x" * 300_000}))["errors"][0]["field"] == "spec"
