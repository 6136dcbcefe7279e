from datetime import timedelta

import pytest
from playwright.sync_api import expect

from dalsegno.api.db.tables import Charge, now
from support.browser import type_into

pytestmark = pytest.mark.slow


@pytest.fixture
def settings():
    return {"secret_key": "k" * 32}


def click(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def tab_through(page, *texts):
    """Types each into a field, from the one that has the focus."""
    for index, text in enumerate(texts):
        if index:
            page.keyboard.press("Tab")
        page.keyboard.type(text)


def confirm(page, name):
    """In the open dialog, which then closes."""
    click(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog").get_by_role("button", name=name, exact=True)).to_have_count(0)


def charge(api, project, days_ago, gpus):
    start = now().replace(hour=1, minute=0) - timedelta(days_ago)
    held = {"device": "cuda", "gpu_model": "H100", "devices": gpus, "ended_at": start + timedelta(hours=2)}
    with api.service.database.deciding() as session:
        session.add(Charge(attempt_id="r-1", run_id="r", project=project, owner="ci", started_at=start, **held))


def test_usage_follows_its_range_and_its_grouping(api, page, visit):
    for project, days_ago, gpus in (("speech", 2, 6), ("<i>music", 2, 2), ("speech", 20, 4), ("old", 100, 1)):
        charge(api, project, days_ago, gpus)
    visit("/admin")
    expect(page.locator("tbody tr")).to_have_text(["speech20083%", "<i>music4017%"])
    expect(page.locator(".bar")).to_have_count(30)
    expect(page.locator(".bar").nth(27)).to_have_attribute(
        "title", f"{now() - timedelta(2):%F}\nspeech: 12 h\n<i>music: 4 h"
    )
    page.get_by_label("Range").press("ArrowUp")
    expect(page.locator(".stat dd").first).to_have_text("16")
    page.keyboard.press("End")  # the menu has kept the focus
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    expect(page.locator("tbody tr")).to_have_text(["H100260100%"])


def test_an_admin_sets_a_projects_rules_without_undoing_a_colleagues(api, page, visit, running, provoked):
    running({"project": "a/b", "resources": {"processes_per_node": 2}})
    api.call("POST", "/tokens", 201, json={"name": "lead, speech", "role": "member"})
    visit("/admin/projects")
    click(page, "Edit")
    api.call("PUT", "/projects/a%2Fb", json={"max_priority": 3})
    page.keyboard.type("1")
    page.get_by_label("Who may work in it").press("ArrowDown")
    page.keyboard.press("Tab")
    page.keyboard.type("lead, speech\nnightly,ci, ")
    confirm(page, "Save")
    expect(page.locator("tbody td")).to_have_text(
        ["a/b", "2 of 1 (1 borrowed)", "0", "3", "ci, lead, speech, nightly", "EditReset"]
    )
    assert api.get("/projects/a%2Fb")["members"] == ["ci", "lead, speech", "nightly"]
    expect(page.get_by_text("no token has the name 'nightly'")).to_be_visible()

    provoked.append("422")
    click(page, "Add rules")
    tab_through(page, "*", "2\n")
    expect(page.get_by_role("dialog")).to_contain_text("cannot have one")
    page.keyboard.press("Escape")
    click(page, "Reset")
    assert api.get("/projects/a%2Fb")["has_rules"]
    confirm(page, "Remove the rules")
    expect(page.get_by_text("2, with no quota")).to_be_visible()


def test_gc_shows_what_it_would_free_and_asks_first(api, node, page, visit, running):
    _, attempt = running({"name": "kept"})
    node.save(attempt, 10)
    api.service.store.write(unused := f"code/{'0' * 64}.tar", bytes(5000))
    visit("/admin/storage")
    expect(page.get_by_role("row", name="code archives")).to_contain_text("5 kB")
    expect(page.get_by_role("link", name="kept")).to_be_visible()
    click(page, "See what can be freed")
    expect(page.get_by_text("Nothing can be freed")).to_be_visible()
    type_into(page.get_by_label("Keep unused files for"), "0")
    expect(page.get_by_text("Nothing can be freed")).to_have_count(0)
    page.keyboard.press("Enter")
    click(page, "Free 5 kB")
    assert api.service.store.exists(unused)
    confirm(page, "Delete the files")
    expect(page.get_by_role("row", name="code archives")).to_have_count(0)
    assert not api.service.store.exists(unused)


def test_the_audit_log_is_filtered_and_paged(api, page, visit, provoked):
    api.submit({"name": "<b>first</b>"})
    for quota in range(50):
        api.call("PUT", "/projects/speech", json={"quota": quota})
    provoked.append("422")
    visit("/admin/audit")
    expect(page.locator("tbody tr").first).to_contain_text("quota 48 → 49")
    click(page, "Older")
    expect(page.locator("tbody code")).to_have_text(["run.submit", "token.create"])
    type_into(page.get_by_label("Action"), "run.remove\n")
    expect(page.get_by_role("alert").filter(has_text="run.delete")).to_be_visible()
    type_into(page.get_by_label("Action"), " run \n")
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="<b>first</b>").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>first</b>")


def test_a_new_token_is_shown_once_sets_a_secret_and_is_revoked(api, page, visit, monkeypatch):
    monkeypatch.setattr("dalsegno.api.access.auth.REMEMBERED_SECONDS", 0)
    visit("/admin/tokens")
    click(page, "New token")
    tab_through(page, "coder", "", "7", " \n")
    page.get_by_label("Token", exact=True).press("Enter")
    token = page.get_by_label("Token", exact=True).input_value()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("row", name="coder")).to_contain_text("runs code")
    assert token not in page.content()
    click(page, "New token")
    page.keyboard.type("coder")
    expect(page.get_by_text("A token has this name already")).to_be_visible()
    page.keyboard.type("2")
    expect(page.get_by_text("A token has this name already")).to_be_hidden()
    page.keyboard.press("Escape")
    assert [bool(one["expires_at"]) for one in api.get("/tokens")["items"] if one["name"] == "coder"] == [True]

    def stored():
        with api.service.database.reading() as session:
            return api.service.vault.reveal(session, "speech", ["KEY"])

    visit("/admin/secrets", token)
    click(page, "New secret")
    tab_through(page, "KEY", "speech", "two: ü\nlines")
    confirm(page, "Set the secret")
    expect(page.get_by_role("row", name="KEY")).to_contain_text("by coder")
    assert stored() == {"KEY": "two: ü\nlines"}
    click(page, "New secret")
    tab_through(page, "KEY", "speech", "by mistake")
    click(page, "Set the secret")
    expect(page.locator("dialog :invalid[name=name]")).to_be_focused()
    click(page, "Close")
    click(page, "Replace")
    page.keyboard.type("new")
    confirm(page, "Replace the value")
    assert stored() == {"KEY": "new"}
    click(page, "Delete")
    confirm(page, "Delete the secret")
    expect(page.get_by_text("No secrets yet")).to_be_visible()

    visit("/admin/tokens")
    click(page.get_by_role("row", name="coder"), "Revoke")
    confirm(page, "Revoke the token")
    api.call("GET", "/me", 401, headers={"Authorization": f"Bearer {token}"})


def test_a_webhook_is_added_and_deleted(api, page, visit):
    """The chores are not running, so it is never called."""
    visit("/admin/webhooks")
    click(page, "New webhook")
    tab_through(page, f"{api.url}/its-key", "", "speech", "", " \n")
    assert page.get_by_label("Secret", exact=True).input_value().startswith("whsec_")
    page.keyboard.press("Escape")
    [hook] = api.get("/webhooks")["items"]
    assert (hook["project"], hook["events"]) == ("speech", ["run.ended", "evaluation.ended"])
    expect(page.get_by_role("row", name="speech")).to_be_visible()
    expect(page.get_by_text("its-key")).to_be_hidden()
    click(page, "Delete")
    confirm(page, "Delete the webhook")
    expect(page.get_by_text("No webhooks yet")).to_be_visible()


def test_a_member_is_told_on_each_tab_what_is_not_theirs(api, page, visit):
    visit("/admin", api.token("member")["token"])
    expect(page.get_by_text("No devices were held")).to_be_visible()
    for told in (
        "Only admins change the rules",
        "Only admins free the files",
        "shown only to admins",
        "needs a token that may run code",
        "Only admins see tokens",
        "Only admins see webhooks",
    ):
        page.keyboard.press("]")
        expect(page.get_by_text(told)).to_be_visible()
        expect(page.locator("main button.primary:enabled")).to_have_count(0)
