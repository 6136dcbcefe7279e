import re

import pytest
from playwright.sync_api import expect

from support.browser import is_on_screen, type_into
from support.nodes import PretendNode

pytestmark = pytest.mark.slow
HOSTILE = "<img src=x onerror=alert(1)><a href='/x'>%{y}</a>&amp;"
FOLLOW_LINK = """async url => {
    const {go} = await import('/ui/static/address.js');
    document.querySelector('main').replaceChildren();  // or the last view would stay until this one has loaded
    go(url);
}"""


def test_a_token_signs_in_to_the_page_that_was_asked_for_until_signing_out(api, page, provoked):
    provoked.append("401")
    page.goto(f"{api.url}/ui/cluster")
    type_into(page.get_by_label("Token"), "wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("this token is unknown or revoked")
    type_into(page.get_by_label("Token"), "admin")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No node has joined")).to_be_visible()
    assert "admin" not in page.evaluate("document.cookie")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("status")).to_have_text(["You have signed out."])
    assert page.context.cookies() == []


def test_a_link_from_another_site_opens_although_it_brings_no_cookie(api, page):
    page.goto(f"{api.url}/ui/sign-in#token=admin")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    page.goto(f"data:text/html,<a href='{api.url}/ui/cluster'>shared</a>")
    with page.expect_request(re.compile("/ui/sign-in")):
        page.get_by_role("link").click()
    expect(page.get_by_text("No node has joined")).to_be_visible()


def test_a_viewer_can_change_nothing_and_is_signed_out_with_its_token(api, page, visit, running, provoked):
    run_id, _ = running()
    viewer = api.token("viewer")
    visit(f"/runs/{run_id}", viewer["token"])
    for name in ("Pause", "Cancel", "Evaluate", "Fork", "Edit"):
        expect(page.get_by_role("button", name=name, exact=True)).to_be_disabled()
    page.get_by_role("link", name="Cluster").click()
    expect(page.get_by_role("button", name="Drain")).to_be_disabled()
    page.get_by_role("link", name="Submit").click()
    expect(page.get_by_role("button", name="Submit")).to_be_disabled()

    provoked.append("401")
    api.call("DELETE", f"/tokens/{viewer['id']}", 204)
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_role("status")).to_have_text(["Your session has ended: this token is unknown or revoked."])


def test_a_tab_follows_whoever_signs_in_or_out_in_another(api, page, visit, provoked):
    provoked.append("401")
    visit("/submit")
    expect(page.locator(".who")).to_have_text("admin")
    with page.context.new_page() as other:
        other.goto(f"{api.url}/ui/sign-in#token={api.token('viewer')['token']}")
        expect(page.locator(".who")).to_have_text("a viewerviewer")
        expect(page.get_by_label("data.train")).to_be_disabled()
        other.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("status").filter(has_text="signed out in another tab")).to_be_visible()


def test_on_a_phone_each_page_has_its_link_and_shortcut_and_reasons_stay_on_the_screen(api, node, page, visit):
    run_id = api.submit({"name": "a name that is as long as names are", "resources": {"device": "cuda"}})
    node.work()
    page.set_viewport_size({"width": 390, "height": 800})
    visit(f"/runs/{run_id}/timeline")
    assert is_on_screen(page.get_by_role("cell", name="submitted by admin"))
    assert all(map(is_on_screen, page.locator(".top a, .top button, .tabs a, .heading button").all()))
    pages = {"e": "Searches", "m": "Models", "l": "Listening", "t": "Teams", "s": "Submit", "r": "Runs", "c": "Cluster"}
    for key, name in pages.items():
        page.keyboard.type(f"g{key}")
        expect(page.locator(".top [aria-current]")).to_have_text(name)
    assert page.locator(".top nav a").count() == len(pages)
    assert is_on_screen(page.get_by_role("cell", name="no registered node could ever hold it"))


def test_a_notice_shows_while_the_api_is_away_and_the_page_then_catches_up(api, page, visit, provoked):
    provoked.append("ERR_")
    api.submit({"name": "before"})
    visit()
    expect(page.locator("a.name")).to_have_text(["before"])
    api.stop()
    expect(page.get_by_text("The API cannot be reached")).to_be_visible()
    api.submit({"name": "meanwhile"})
    api.start()
    expect(page.locator("a.name")).to_have_text(["meanwhile", "before"])
    expect(page.get_by_text("The API cannot be reached")).to_be_hidden()


def test_what_does_not_exist_says_so(page, visit, provoked):
    provoked.append("404")
    visit("/runs/rnothing")
    expect(page.get_by_text("there is no run 'rnothing'")).to_be_visible()
    visit("/nowhere")
    expect(page.get_by_text("no such page")).to_be_visible()


def test_the_theme_follows_the_system_until_one_is_chosen(page, visit):
    def is_dark():
        return int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    page.emulate_media(color_scheme="dark")
    visit()
    assert is_dark()
    page.get_by_role("button", name="Theme: auto").click()
    page.reload()
    assert not is_dark()


def test_hostile_text_stays_text_and_every_page_fits_a_phone(api, page, visit):
    node = PretendNode(api, slots=1)
    run_id = api.submit({"name": HOSTILE, "project": HOSTILE, "tags": [HOSTILE]})
    attempt, waiting = f"{run_id}-1", api.submit({"name": HOSTILE})
    source = {"name": HOSTILE, "split": "train", "examples": 1, "share": 1}
    skipped = {"skipped": [{"file": HOSTILE, "reason": HOSTILE}], "skipped_count": 1}
    data = {"fingerprint": "f", "sources": [source], **skipped}
    node.work().ship(attempt, {"kind": "started", "total_steps": 100, "data": data})
    node.ship(attempt, {"kind": "logged", "text": HOSTILE}, {"kind": "noted", "message": HOSTILE})
    node.measure(attempt, range(1, 9), name=HOSTILE)
    node.save(attempt, 8)
    node.render(attempt, 8, {"take.mid": ("audio/midi", b"")}, caption=HOSTILE)
    api.call("PATCH", f"/runs/{run_id}", json={"notes": HOSTILE})

    run, both = f"/runs/{run_id}", f"?run={run_id}&run={waiting}"
    places = {
        "": "td.title",
        run: ".chart h2",
        f"{run}/samples": "figcaption",
        f"{run}/logs": ".entry",
        f"{run}/timeline": "td.wrap",
        f"{run}/data": "td",
        f"{run}/spec": ".yaml",
        **{f"{run}/{tab}": ".notes" for tab in ("scores", "checkpoints", "performance")},
        f"/compare{both}": ".chart h2",
        f"/compare/specs{both}": "td",
        f"/submit?like={run_id}": ".callout",
        "/cluster": "td.title",
    }
    page.set_viewport_size({"width": 380, "height": 1200})
    visit()
    for path, place in places.items():
        page.evaluate(FOLLOW_LINK, f"/ui{path}")
        expect(page.locator(place, has_text=HOSTILE).first).to_be_visible()
        if place == ".chart h2":
            page.locator(".plot .nsewdrag").hover()
            expect(page.locator(".tooltip .name")).to_have_text(HOSTILE + f" ({run_id})" * (both in path))
        assert page.locator("main img, main [href='/x']").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
