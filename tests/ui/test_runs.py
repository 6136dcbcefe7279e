import re

import pytest
from playwright.sync_api import expect

from dalsegno.documents import parse
from support.browser import type_into
from support.nodes import SPEC

pytestmark = pytest.mark.slow


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def choose(page, label, keys):
    """Types an option's first letters in a menu."""
    page.get_by_role("combobox", name=label, exact=True).press_sequentially(keys)


def test_the_list_is_counted_paged_filtered_and_searched_and_keeps_its_place(api, page, visit):
    wide = "sweep-of-a-long-name/model.width=192"
    ids = [api.submit({"name": f"take-{number:02}", "tags": ["odd"] * (number % 2)}) for number in range(50)]
    api.call("POST", f"/runs/{ids[13]}/pause")
    api.submit({"name": "papered", "project": "paper", "tags": [wide]})
    api.call("POST", "/runs", 201, json=SPEC | {"name": "theirs"}, headers=api.headers_of("ci"))
    requested, names, count = [], page.locator("a.name"), page.locator("main [role=status]")
    page.on("request", lambda request: requested.append(request.url))
    visit()
    expect(count).to_have_text("52 runs")
    tag = page.locator("a.tag", has_text=wide)
    assert tag.evaluate("tag => tag.scrollWidth <= tag.clientWidth && tag.offsetWidth <= tag.parentNode.offsetWidth")
    page.get_by_role("link", name="Next page").click()
    expect(names).to_have_text(["take-01", "take-00"])
    expect(page.get_by_text("51\u201352 of 52")).to_be_visible()
    page.get_by_role("link", name="Previous page").click()
    expect(names).to_have_count(50)
    assert not [url for url in requested if "plotly.js?" in url]

    (far_down := page.get_by_role("link", name="take-05")).click()
    expect(page.locator("h1")).to_have_text("take-05")
    page.go_back()
    expect(far_down).to_be_focused()
    expect(far_down).to_be_in_viewport()

    for menu, keys, found in (("owner", "ci", "theirs"), ("project", "pa", "papered"), ("tag", "sw", "papered")):
        choose(page, menu, keys)
        expect(names).to_have_text([found])
        page.get_by_role("link", name="Clear the filters").click()
        expect(count).to_have_text("52 runs")
    type_into(page.get_by_role("searchbox"), " width=19 ")
    expect(names).to_have_text(["papered"])
    type_into(page.get_by_role("searchbox"), "take-1")
    expect(count).to_have_text("10 runs match")
    page.get_by_role("link", name="odd").first.click()
    expect(names).to_have_count(5)
    page.get_by_role("link", name="Run", exact=True).click()
    expect(names.first).to_have_text("take-11")
    choose(page, "state", "q")
    page.reload()
    expect(names).to_have_text(["take-11", "take-15", "take-17", "take-19"])


def test_the_list_shows_what_it_is_sorted_by_and_which_way_also_on_a_phone(api, node, page, visit, running):
    for name, score, rate in (("poor", 0.1, 1), ("good", 0.9, 2)):
        run_id, attempt = running({"name": name})
        node.measure(attempt, [100], "train/lr", lambda _, rate=rate: rate / 8)
        node.save(attempt, 100)
        node.finish(attempt)
        node.work().score(api.get("/evaluations", run_id=run_id)["items"][0]["id"], score)
    names, heading, cells = page.locator("a.name"), page.locator("th[aria-sort]"), page.locator("td.sorted")
    visit()
    page.get_by_role("link", name="Score").click()
    expect(heading).to_have_text("Score↓ best first")
    expect(cells).to_have_text([f"{value} retrievalstep 100, on held-out music" for value in ("0.9000", "0.1000")])
    heading.get_by_role("link").click()
    expect(heading).to_have_attribute("aria-sort", "ascending")
    expect(names).to_have_text(["poor", "good"])

    page.set_viewport_size({"width": 390, "height": 800})
    choose(page, "Sort by", "train/lr")
    expect(cells).to_have_text(["0.1250last train/lr", "0.2500last train/lr"])
    expect(cells.first).to_be_in_viewport(ratio=1)
    press(page, "lowest first")
    expect(names).to_have_text(["good", "poor"])
    visit("?sort=-retrieval")
    expect(heading).to_have_text("retrieval↑ worst first")
    expect(cells.first).to_contain_text("0.1000")


def test_the_list_is_live_and_keeps_the_keyboards_place(api, node, page, visit, running):
    running({"name": "older"})
    _, attempt = running({"name": "newer"})
    visit()
    expect(page.locator("a.name")).to_have_count(2)
    for key in "jxjx":
        page.keyboard.press(key)
    node.measure(attempt, range(1, 26))
    api.submit({"name": "newest"})
    expect(page.locator("a.name")).to_have_count(3)
    expect(page.locator("tr", has_text="newer")).to_contain_text(re.compile("25 / 100.* left"))
    expect(page.get_by_role("link", name="Compare 2")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("older")
    page.keyboard.press("]")
    expect(page.get_by_text("No samples yet")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("No metrics yet")).to_be_visible()


def test_a_run_leads_with_why_it_waits_or_failed_and_obeys_its_buttons(api, node, page, visit):
    run_id, state = api.submit(), page.locator(".identity .badge")
    visit(f"/runs/{run_id}")
    expect(page.locator(".callout")).to_have_text(f"Waiting: {api.run(run_id)['reason']}")
    press(page, "Pause")
    expect(state).to_have_text("paused")
    press(page, "Resume")
    expect(state).to_have_text("queued")

    press(page, "Edit")
    type_into(page.get_by_label("Name"), "renamed")
    type_into(page.get_by_label("Tags"), "a, b c")
    type_into(page.get_by_label("Notes"), "two\nlines")
    press(page, "Save")
    expect(page.locator("h1")).to_have_text("renamed")
    assert (api.run(run_id)["tags"], api.run(run_id)["notes"]) == (["a", "b c"], "two\nlines")

    node.work().finish(f"{run_id}-1", "failed", "fatal")
    expect(page.locator(".callout.bad strong")).to_have_text("a fatal fault")
    press(page, "Delete")
    press(page, "Delete the run")
    expect(page.get_by_text("No runs yet")).to_be_visible()


def test_logs_start_at_their_end_follow_and_filter_by_rank(node, page, visit, running):
    run_id, attempt = running({"resources": {"processes_per_node": 2}})
    node.ship(attempt, *({"kind": "logged", "text": f"line {number}"} for number in range(520)))
    visit(f"/runs/{run_id}/logs")
    lines = page.locator(".entry > :last-child")
    expect(lines).to_have_count(500)
    node.ship(attempt, {"kind": "logged", "text": "\x1b[31mfrom the other\x1b[0m"}, rank=1)
    expect(lines.last).to_have_text("from the other")
    expect(lines.last).to_be_in_viewport()
    press(page, "Load earlier lines")
    expect(lines).to_have_count(521)
    expect(page.get_by_label("Follow")).not_to_be_checked()
    page.get_by_label("rank").press("End")
    expect(lines).to_have_text(["from the other"])
    page.reload()
    expect(lines).to_have_text(["from the other"])


def test_a_checkpoint_is_pinned_evaluated_and_forked(api, node, page, visit, running, provoked):
    run_id, attempt = running({"name": "parent"})
    node.measure(attempt, range(1, 41))
    node.save(attempt, 40)
    visit(f"/runs/{run_id}/checkpoints")
    press(page, "Pin")
    expect(page.locator("td .tag")).to_have_text("pinned")

    provoked.append("422")
    press(page, "Evaluate")
    type_into(page.get_by_label("Baseline"), "@nothing")
    page.keyboard.press("Enter")
    expect(page.locator("dialog .problem")).to_contain_text("nothing")
    type_into(page.get_by_label("Baseline"), "")
    page.keyboard.press("Enter")
    expect(page.locator("td .badge")).to_have_text("queued")
    node.work().score(api.get("/evaluations")["items"][0]["id"], 0.25, False)
    expect(page.locator("td .badge").first).to_have_text("gate failed")
    expect(page.locator(".score")).to_contain_text("0.2500")

    press(page, "Fork")
    type_into(page.get_by_label("optimizer.lr"), "1e-5")
    expect(page.locator(".stat", has_text="Rate at the join")).to_contain_text("e-6")
    press(page, "Submit")
    expect(page.locator(".facts")).to_contain_text(f"forked from {run_id} at step 40")
    expect(page.locator(".overlay .mark.fork")).to_have_count(1)


def test_performance_shows_shares_and_the_slowest_rank_and_takes_a_profile(api, node, page, visit, running):
    run_id, attempt = running({"resources": {"processes_per_node": 2}})
    times = {"data": 0.1, "compute": 0.7, "communication": 0.2, "slowest_rank": 1, "slowest_by": 0.05}
    for name, value in times.items():
        node.measure(attempt, range(1, 4), f"time/{name}", lambda _, value=value: value)
    visit(f"/runs/{run_id}/performance")
    expect(page.locator("tr", has_text="compute")).to_contain_text("700 ms70%")
    expect(page.get_by_text("Rank 1 on a is the slowest, 50 ms")).to_be_visible()
    for name, value in (times | {"slowest_by": 0}).items():
        node.measure(attempt, range(4, 104), f"time/{name}", lambda _, value=value: value)
    expect(page.get_by_text("is the slowest")).to_be_hidden()

    press(page, "Profile 5 steps")
    expect(page.locator("td", has_text="5 steps")).to_be_visible()
    [profile] = api.get(f"/runs/{run_id}/profiles")["items"]
    for rank in (0, 1):
        node.trace(attempt, profile["id"], rank)
    with page.expect_download() as download:
        page.get_by_role("link", name="rank-1.json").click()
    assert download.value.path().read_bytes() == b"{}"


def test_the_shown_spec_reads_back_as_the_resolved_one(api, page, visit):
    awkward = {"name": "null", "tags": ["1e3", "a: b", "#x"], "seed": 2**63 - 1, "emas": [{"name": "e", "decay": 0.9}]}
    run_id = api.submit(awkward)
    visit(f"/runs/{run_id}/spec")
    expect(page.locator(".yaml").first).to_be_visible()
    assert parse("".join(page.locator(".yaml").all_text_contents()), "shown") == api.run(run_id)["spec"]


def test_the_cluster_shows_who_holds_each_device_and_who_waits(api, node, page, visit, running):
    running({"name": "holder", "resources": {"processes_per_node": 3}})
    waiting = api.submit({"name": "patient", "resources": {"processes_per_node": 2}})
    node.work()
    visit("/cluster")
    expect(page.locator(".device[title$=holder]")).to_have_count(3)
    expect(page.locator(".device[title$=free]")).to_have_count(1)
    expect(page.locator("tr", has_text="patient")).to_contain_text(api.run(waiting)["reason"])
    press(page, "Drain")
    press(page, "Drain the node")
    expect(page.locator(".node .badge")).to_have_text("draining")
