import pytest
from playwright.sync_api import expect

from support.browser import type_into

pytestmark = pytest.mark.slow


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


@pytest.fixture
def runs(api, node, running):
    """Each of the later two starts from the first."""
    made = {}
    for name in ("base", "worse", "better"):
        start = {"init_from": f"{made['base']}:100"} if made else {}
        made[name], attempt = running({"name": name, "evaluation": {"when": "never"}}, start)
        node.save(attempt, 100)
        node.finish(attempt)
    return made


def test_only_a_candidate_that_passed_is_promoted_and_the_alias_can_go_back(api, node, page, visit, runs):
    def evaluate(name, score, passes):
        press(page, "Evaluate a candidate")
        type_into(page.locator("dialog").get_by_label("Checkpoint"), f"{runs[name]}:latest\n")
        expect(page.locator("dialog")).to_contain_text([f"{name}, step 100 against base, step 100"])
        press(page, "Evaluate")
        expect(candidates.first).to_contain_text(f"{name}, step 100")
        expect(promote.first).to_be_disabled()
        node.work().score(api.get("/evaluations")["items"][0]["id"], score, passes)

    api.call("PUT", "/aliases/production", json={"checkpoint": f"{runs['base']}:100"})
    present, history, candidates = (
        page.get_by_role("region", name=name).locator("tbody tr") for name in ("Present", "History", "Candidates")
    )
    promote = candidates.get_by_role("button", name="Promote")
    visit("/models")
    expect(page.locator("tbody tr")).to_contain_text("set without a gate")
    page.get_by_role("link", name="@production").click()
    evaluate("worse", 0.25, False)
    evaluate("better", 0.75, True)
    expect(promote.first).to_be_enabled()
    expect(candidates.last).to_contain_text("gate failed")
    expect(promote.last).to_be_disabled()
    press(page, "Promote")
    press(page, "Promote it")
    expect(present).to_contain_text("better, step 100")
    expect(present).to_contain_text("/data/music")
    expect(page.locator(".generations .name")).to_have_text(["better, step 100", "base, step 100"])
    assert api.get("/aliases/production/history")["items"][0]["evaluation_id"]
    assert api.get(f"/checkpoints/{runs['base']}:100")["pinned"]

    press(page, "Go back to this")
    api.call("PUT", "/aliases/production", json={"checkpoint": f"{runs['worse']}:100"})  # a colleague is faster
    press(page, "Move it back")
    expect(page.locator("dialog .problem")).to_contain_text("has moved since")
    press(page, "Close")
    expect(history).to_have_count(3)
    history.last.get_by_role("button").click()
    press(page, "Move it back")
    expect(present).to_contain_text("base, step 100")

    press(page, "Limit")
    page.locator("dialog select").press("End")
    press(page, "Save")
    expect(page.locator(".facts")).to_contain_text("only a pass moves it")
    expect(page.get_by_role("button", name="Go back to this")).to_have_count(0)
    visit("/models?name=production", api.token("viewer")["token"])
    expect(promote).to_have_count(2)
    expect(page.locator("main button:enabled:not(.square)")).to_have_count(0)


def test_a_new_alias_needs_a_rule_and_keeps_its_history_when_removed(api, node, page, visit, runs, provoked):
    provoked.append("404")
    visit("/models")
    expect(page.get_by_text("No models yet")).to_be_visible()
    press(page, "Evaluate a candidate")
    expect(page.get_by_label("Alias", exact=False).first).to_be_focused()
    page.keyboard.type("@staging")
    page.keyboard.press("Tab")
    page.keyboard.type(f"{runs['base']}:7\n")
    expect(page.locator("dialog .problem")).to_contain_text("has no checkpoint '7'")
    type_into(page.locator("dialog [name=ref]"), f"{runs['base']}:100\n")
    press(page, "Evaluate")
    expect(page.locator("dialog .problem")).to_contain_text("Add a rule")
    press(page, "Add a rule")
    type_into(page.get_by_label("Limit of rule 1"), "0.4")
    press(page, "Evaluate")
    expect(page.get_by_text("@staging names no checkpoint")).to_be_visible()
    page.get_by_role("link", name="All models").click()
    page.get_by_role("link", name="@staging").click()
    node.work().score(api.get("/evaluations")["items"][0]["id"], 0.5, True)
    press(page, "Promote")
    press(page, "Promote it")
    expect(page.get_by_role("region", name="Present")).to_contain_text("gate passed")
    expect(page.locator("main h2")).to_contain_text(["History", "Provenance"])
    press(page, "Remove")
    page.locator("dialog [name=pin]").click()
    press(page, "Remove the alias")
    expect(page.get_by_role("region", name="History").locator("tbody tr")).to_contain_text(["removed", "base"])
    assert not api.get(f"/checkpoints/{runs['base']}:100")["pinned"]
