"""A run's checkpoints and scores, and those of several in Compare."""

import re
import tarfile

import pytest
from playwright.sync_api import expect

from support.browser import type_into
from support.evaluations import evaluate
from support.uploads import may_run_code, script, upload
from support.waiting import until_in_page

pytestmark = pytest.mark.slow
HELD_OUT = "files held out from /data/music"
BY_HAND = {"evaluation": {"when": "never"}}


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).press("Enter")


def test_every_score_says_what_it_was_measured_on_and_only_a_passed_gate_is_green(api, node, page, visit, running):
    run_id, attempt = running(BY_HAND, {"emas": [{"name": "slow", "decay": 0.9}]})
    for step in (10, 20):
        node.save(attempt, step)
    evaluate(api, node, f"{run_id}:10", 0.2, outcomes=[True])
    evaluate(api, node, f"{run_id}:20", 0.6, outcomes=[True, None])
    evaluate(api, node, f"{run_id}:10", 0.9, data="/data/easy")
    evaluate(api, node, f"{run_id}:10", 0.3, weights="slow")
    evaluate(api, node, f"{run_id}:20", None)

    visit(f"/runs/{run_id}/checkpoints")
    late, early = (page.locator("td.measure").nth(row) for row in (0, 1))
    expect(page.locator("td.measure strong")).to_have_text(["0.6000", "0.2000"])
    expect(late).to_have_text(f"0.6000 on {HELD_OUT}its latest evaluation failed")
    expect(early.locator("small")).to_have_text([f"also 0.3000 on {HELD_OUT}, EMA slow", "also 0.9000 on /data/easy"])

    late.get_by_role("link").press("Enter")
    badges = page.locator(".evaluations td > .badge")
    expect(badges).to_have_text(["failed", "no gate", "no gate", "gate undecided", "gate passed"])
    *others, green = badges.evaluate_all("all => all.map(one => getComputedStyle(one).color)")
    assert green not in others
    expect(page.locator(".measured h2")).to_have_text([f"Measured on {HELD_OUT}", "Measured on /data/easy"])
    expect(page.locator(".score.card th")).to_have_text(["step 10, EMA slow", "step 10", "step 20"])
    expect(page.locator("tr.score")).to_contain_text("0.90000.8500 to 0.9500")


def test_a_checkpoint_is_downloaded_and_goes_only_after_a_question(api, node, page, visit, running, provoked):
    run_id, attempt = running(BY_HAND, {"checkpoint": {"keep_last": 2, "keep_best": 0}})
    for step in (10, 20, 30):
        node.save(attempt, step)
        api.call("PUT", f"/checkpoints/{run_id}:{step}/pin")
    provoked.append("409")
    visit(f"/runs/{run_id}/checkpoints")
    newest, middle, oldest = (page.locator("tbody tr").nth(row) for row in range(3))
    with page.expect_download() as download:
        newest.get_by_role("link", name="Download").press("Enter")
    assert download.value.suggested_filename == f"{run_id}-step-30.tar"
    with tarfile.open(download.value.path()) as archive:
        assert archive.extractfile(f"{run_id}-step-30/part-0").read() == b"weights"

    press(middle, "Unpin")  # which the run keeps anyway
    expect(page.get_by_text("pinned")).to_have_count(2)
    expect(middle.get_by_role("button", name="Pin", exact=True)).to_be_focused()
    press(oldest, "Unpin")
    expect(page.get_by_role("dialog")).to_contain_text("Only its pin keeps the checkpoint of step 10")
    page.keyboard.press("Escape")
    assert api.get(f"/checkpoints/{run_id}:10")["pinned"]
    press(oldest, "Unpin")
    press(page, "Unpin and delete")
    expect(page.locator("td.num")).to_have_text(["30", "20"])

    press(newest, "Delete")
    press(page, "Delete the checkpoint")
    expect(page.locator("dialog .problem")).to_contain_text("is pinned")
    page.keyboard.press("Escape")
    press(middle, "Delete")
    press(page, "Delete the checkpoint")
    expect(page.locator("td.num")).to_have_text(["30"])
    assert api.steps_saved(run_id) == [30]


def test_an_evaluation_is_asked_for_with_scorers_and_a_gate_by_keyboard(api, node, page, visit, running):
    may_run_code(api)
    scoring = {"when": "never", "code": upload(api), "scorers": ["old:one"]}
    run_id, attempt = running({"method": "audio_diffusion", "evaluation": scoring})
    node.save(attempt, 10)
    visit(f"/runs/{run_id}/checkpoints", api.http.headers["Authorization"].split()[1])
    press(page.locator("tbody"), "Evaluate")
    type_into(page.get_by_label("Baseline").first, f"{run_id}:10")
    page.get_by_label("Built-in scorer").press("ArrowDown")
    type_into(page.get_by_label("Its encoder"), "/data/clap")
    type_into(page.get_by_label("Your scorers"), "mine:pitch")
    for keys in (("Tab", "Enter", "Tab", "Tab", *"0.25"), ("Tab", "Tab", "Enter", *"pitch", "Tab", "End", "Tab", "0")):
        for key in keys:
            page.keyboard.press(key)
    page.get_by_label("Better end of rule 2").press("ArrowDown")
    press(page.get_by_role("dialog"), "Evaluate")
    expect(page.locator("td .badge")).to_have_text("queued")

    [evaluation] = api.get("/evaluations")["items"]
    asked = node.work().launches[f"{evaluation['id']}-1"]["spec"]["evaluation"]
    old, built_in, new = asked["scorers"]
    assert (old, built_in["encoder"], new, asked["scores"]) == (
        "old:one",
        "/data/clap",
        "mine:pitch",
        {"pitch": "lowest"},
    )
    rules = [{key: value for key, value in rule.items() if value is not None} for rule in asked["gate"]]
    assert rules == [{"score": evaluation["primary"], "max": 0.25}, {"score": "pitch", "min_improvement": 0}]

    distance = {built_in["score"]: {"value": 12.5, "low": 11, "high": 14.5, "n": 200}}  # of the whole set
    few = {"few": {"value": 1, "low": 1, "high": 1, "n": 2}}
    result = {"kind": "evaluated", "scores": distance | few, "samples": []}
    node.ship(f"{evaluation['id']}-1", {"kind": "started"}, result)
    node.finish(f"{evaluation['id']}-1")
    shown = re.compile("12.5011 to 14.50200lower is better.* by /data/clap")
    expect(page.locator("tr.score").first).to_contain_text(shown)
    expect(page.get_by_text("the interval is rough")).to_be_visible()


def test_compare_keeps_test_sets_apart_sees_no_change_in_an_inherited_horizon_and_outlives_a_run(
    api, node, page, visit, running, provoked
):
    parent, attempt = running(BY_HAND, {"name": "parent"})
    node.measure(attempt, range(1, 11))
    node.save(attempt, 10)
    changes = {"name": "fork", "fork_from": f"{parent}:10", "optimizer": {"lr": 0.5}}
    fork = api.call("POST", "/runs", 201, json=changes)["id"]
    node.work().start(f"{fork}-1", 10)
    node.save(f"{fork}-1", 20)
    evaluate(api, node, f"{parent}:10", 0.5)
    evaluate(api, node, f"{fork}:20", 0.25)
    evaluate(api, node, f"{fork}:20", 0.9, data="/data/easy", warnings=["it was trained on these"])

    visit(f"/compare/scores?run={parent}&run={fork}")
    expect(page.locator(".measured h2")).to_have_text([f"Measured on {HELD_OUT}", "Measured on /data/easy"])
    expect(page.locator(".score.card .best")).to_have_text("0.5000")
    expect(page.locator(".change")).to_have_text(re.compile(r"Δ -0.2500 .*, worse"))
    expect(page.get_by_text("Not evaluated on this: parent")).to_be_visible()
    expect(page.get_by_text("it was trained on these")).to_be_visible()
    page.get_by_role("link", name="specs").press("Enter")
    expect(page.locator("tbody th")).to_have_text(["fork_from", "optimizer.lr"])

    page.get_by_role("link", name="charts").press("Enter")
    until_in_page(page, "() => document.querySelector('.plot')?.data?.length === 2")
    provoked.append("404")
    node.finish(f"{fork}-1", "failed", "fatal")
    api.call("DELETE", f"/runs/{fork}", 204)
    until_in_page(page, "() => document.querySelector('.plot')?.data?.length === 1")
    page.get_by_role("link", name="scores").press("Enter")
    expect(page.locator(".entrant.gone")).to_contain_text("was deleted")
    expect(page.get_by_text("Scores of parent, step 10")).to_be_visible()


def test_a_script_and_an_own_method_are_at_home_on_every_tab(api, node, page, visit):
    may_run_code(api)
    document = script(code := upload(api), data={"train": "/data/words"}, evaluation={"entry": "e.py", "when": "never"})
    run_id = api.call("POST", "/runs", 201, json=document)["id"]
    node.work().start(attempt := f"{run_id}-1")
    for name in ("gpu/load", "accuracy", "loss"):
        node.measure(attempt, range(1, 6), name)
    node.save(attempt, 5)
    evaluate(api, node, f"{run_id}:5", score="wer")
    own = api.call("POST", "/runs", 201, json={"method": "mine:Tagger", "code": code})["id"]  # not yet resolved

    expected = {
        "": ("metrics2loss", "No metrics yet"),
        "/samples": ("dalsegno.job.sample", "A method that renders"),
        "/scores": ("Measured on the data that its code reads", "Not evaluated yet"),
        "/checkpoints": ("0.5000 on the data that its code reads", "No checkpoint"),
        "/performance": ("on average over its 5 steps", "appears with the first steps"),
        "/data": ('job.data["train"]/data/words', "No data report yet"),
        "/spec": ("entry: train.py", "mine:Tagger"),
    }
    for number, one in enumerate((run_id, own)):
        visit(f"/runs/{one}")
        for tab, texts in expected.items():
            page.locator(f".tabs a[href$='{one}{tab}']").press("Enter")
            expect(page.locator(".tabs + .stack")).to_contain_text(texts[number])
            expect(page.locator(".tabs + .stack")).not_to_contain_text(re.compile("undefined|NaN|val/loss$"))
    visit(f"/compare?run={run_id}&run={own}")
    expect(page.locator(".entrant small")).to_contain_text(["script train.py", "mine:Tagger"])
    for tab, text in {"scores": "wer", "samples": "dalsegno.job.sample", "specs": "script.entry"}.items():
        page.get_by_role("link", name=tab, exact=True).press("Enter")
        expect(page.locator(".tabs + .stack")).to_contain_text(text)
