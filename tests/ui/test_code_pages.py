import pytest
from playwright.sync_api import expect

from dalsegno.api.code import contents, uploads
from support.browser import type_into
from support.uploads import may_run_code, packed, script, upload

pytestmark = pytest.mark.slow
TRAIN = '"""Two\nlines."""\nimport net  # <b>not bold</b>\n\nrate = 1e-3\n'
FILES = {"train.py": TRAIN, "net/layers/a b#.py": "width = 4\n", "net/weights.bin": b"\0", "long.txt": "\n" * 11}


def test_a_runs_code_is_read_downloaded_and_compared(api, page, visit, monkeypatch):
    monkeypatch.setattr(contents, "SHOWN_LINES", 10)
    may_run_code(api)
    edited = FILES | {"train.py": TRAIN.replace("1e-3", "3e-4"), "new.py": "x = 1\n"}
    runs = []
    for files, pins in ((FILES, ["tone==1.0"]), (edited, ["tone==2.0"])):
        digest = upload(api, packed(files), params={"commit": "abcdef0123456", "dirty": True})
        with api.service.database.deciding() as session:
            uploads.find(session, digest).packages = pins
        runs.append(api.call("POST", "/runs", 201, json=script(digest))["id"])

    visit(f"/runs/{runs[0]}/code")
    lines, tree = page.locator(".viewer .row"), page.get_by_role("navigation", name="Files")
    expect(lines).to_have_text(TRAIN.splitlines())
    expect(lines.locator(".string")).to_have_text(['"""Two', 'lines."""'])
    expect(page.locator(".facts", has_text="abcdef012")).to_contain_text("with uncommitted changes")
    expect(page.locator(".packages")).to_have_text("tone1.0")
    tree.get_by_role("button", name="net").focus()
    for key in ("Enter", "Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(lines).to_have_text(["width = 4"])
    page.reload()
    expect(tree.locator("[aria-current]")).to_contain_text("a b#.py")
    for typed, words in (("WEIGHTS", "This file is binary"), ("long", "only the start of the file")):
        type_into(page.get_by_label("Filter files"), typed)
        tree.get_by_role("button").click()
        expect(page.locator(".viewer")).to_contain_text(words)
    with page.expect_download() as download:
        page.locator("a[download]").click()
    assert download.value.path().read_bytes() == packed(FILES)

    plain = api.submit({"name": "plain"})
    visit(f"/compare/code?run={runs[0]}&run={runs[1]}&run={plain}")
    expect(page.locator(".patch summary")).to_have_text(["new.pyadded+1\u22120", "train.pychanged+1\u22121"])
    expect(page.locator(".row.removed")).to_have_text(["-rate = 1e-3"])
    expect(page.locator(".entrant")).to_contain_text([f"({runs[0]})", f"({runs[1]})", "plain"])
    expect(page.locator(".row.added i:nth-child(2)").last).to_have_attribute("data-line", "5")
    expect(page.locator("tr", has_text="tone")).to_have_text("tone1.02.0")
    page.get_by_role("combobox", name="To").press("End")
    expect(page.get_by_text("plain has no code of its own")).to_be_visible()
    expect(page.locator(".patch .badge")).to_have_text(["removed"] * 4)
    visit(f"/runs/{plain}/code")
    expect(page.get_by_text("This run has no code of its own")).to_be_visible()
