from datetime import timedelta

import pytest
from playwright.sync_api import expect

from dalsegno.api.jobs import jobs
from dalsegno.api.searches.trials import STOPPED
from support.browser import type_into

pytestmark = pytest.mark.slow


def figure(page, label):
    return page.locator(".stats .stat").filter(has=page.get_by_text(label, exact=True))


def test_an_edit_leaves_what_a_colleague_has_changed_meanwhile(api, page, visit):
    run_id = api.submit({"tags": ["old", "a,b"]})
    api.call("PATCH", f"/runs/{run_id}", json={"notes": "from\r\nWindows"})
    visit(f"/runs/{run_id}/spec")
    page.get_by_role("button", name="Edit").click()
    theirs = {"name": "theirs", "project": "moved", "tags": ["old", "a,b", "added"], "notes": "kept"}
    api.call("PATCH", f"/runs/{run_id}", json=theirs)
    type_into(page.get_by_label("Tags"), "a,b, new")
    type_into(page.get_by_label("Name"), "mine\n")
    expect(page.get_by_role("dialog")).to_contain_text("meanwhile changed the name to: theirs")
    assert api.run(run_id)["name"] == "theirs"
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("mine")
    run = api.run(run_id)
    assert (run["project"], run["notes"], run["tags"]) == ("moved", "kept", ["a,b", "added", "new"])


def test_a_pause_is_no_restart_and_waiting_is_no_running_time(api, node, running, page, visit):
    run_id, attempt = running()
    with api.service.database.deciding() as session:
        jobs.find(session, "run", run_id).created_at -= timedelta(hours=5)
    api.call("POST", f"/runs/{run_id}/pause")
    node.finish(attempt, "stopped")
    api.call("POST", f"/runs/{run_id}/resume")
    node.work().finish(f"{run_id}-2", "failed", "crash")
    node.work()
    visit(f"/runs/{run_id}/timeline")
    expect(page.locator(".callout.warn")).to_contain_text("Restarted after attempt 2")
    expect(figure(page, "Goodput")).to_contain_text("1 restart")
    expect(figure(page, "Running time").locator("dd").first).not_to_contain_text("h")
    expect(figure(page, "Running time")).to_contain_text("waited 5 h")
    expect(page.locator("table").first.locator("td:nth-child(2)")).to_contain_text(["start", "resume", "restart"])
    was_paused = "async end_reason => (await import('/ui/static/widgets.js')).wasPaused({end_reason})"
    assert page.evaluate(was_paused, STOPPED)

    page.get_by_role("button", name="Pause").press("Enter")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    expect(page.get_by_text("Starting:")).to_be_hidden()


def test_no_fork_or_failure_is_a_dead_end(api, node, running, page, visit, provoked):
    provoked += ["404", "422"]
    parent, attempt = running({"name": "parent"})
    node.measure(attempt, range(1, 9), value=lambda step: 1.25)
    visit(f"/runs/{parent}/spec")
    page.get_by_role("button", name="Fork").click()
    expect(page.get_by_text("has no checkpoint yet")).to_be_visible()
    expect(page.get_by_role("link", name="New run from its spec")).to_be_visible()
    node.save(attempt, 8)
    type_into(page.get_by_label("optimizer.lr"), "0.5")  # the form has opened by itself
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("h1")).to_have_text("parent-fork")

    fork = api.get("/runs")["items"][0]["id"]
    node.send(f"checks/{fork}", problems=[{"field": "data.train", "message": "it has gone"}])
    expect(page.locator(".callout.bad")).to_contain_text("it has gone")
    expect(figure(page, "Loss")).to_have_text("Loss\N{EN DASH}")

    node.finish(attempt, "failed", "fatal")
    api.call("DELETE", f"/runs/{parent}", 204)
    page.get_by_role("link", name="Correct its spec").click()
    expect(page.locator(".callout.warn").first).to_contain_text("begins at step 0")
    type_into(page.get_by_label("name", exact=True), "again")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("h1")).to_have_text("again")
    run = api.get("/runs")["items"][0]
    assert (run["forked_from"], run["spec"]["optimizer"]["lr"]) == (None, 0.5)
