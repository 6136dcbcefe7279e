import re

import pytest
from playwright.sync_api import expect

from dalsegno.code import archives, packing
from dalsegno.spec import METHODS
from dalsegno.wire.protocol import CHECK_TASK
from dalsegno.worker import path_checks
from support.browser import type_into
from support.packages import write
from support.waiting import until

pytestmark = pytest.mark.slow


def status(page):
    return page.locator(".sending").get_by_role("status")


def check_as_a_worker(api, node, page):
    """Answers the checks that the form asks for, by looking at the disk."""
    expect(status(page)).to_contain_text("A worker is looking")
    for check in until(lambda: [subject for task, _, subject in api.tick() if task == CHECK_TASK], "a check"):
        problems, _ = path_checks.check(node.send(f"checks/{check}/claim")["locations"], None)
        node.send(f"checks/{check}", problems=[problem.model_dump() for problem in problems])


def test_a_mistake_shows_at_its_field_before_anything_is_submitted(api, page, visit, provoked):
    provoked.append("422")
    visit("/submit")
    rate, submit = page.get_by_label("optimizer.lr"), page.get_by_role("button", name="Submit")
    type_into(page.get_by_label("data.train"), "/data/music")
    type_into(rate, "-1")
    expect(rate).to_have_accessible_description(re.compile("greater than 0"))
    expect(rate).to_have_attribute("aria-invalid", "true")
    expect(submit).to_be_disabled()

    type_into(rate, "3e-4")
    type_into(page.get_by_label("resources.processes_per_node", exact=True), "8")
    expect(page.get_by_label("train.micro_batches")).to_have_accessible_description(re.compile("among 8 ranks"))
    type_into(page.get_by_label("train.micro_batches"), "9")
    expect(page.locator(".problem.warn")).to_contain_text("do not split evenly")
    page.get_by_label("train.parallel").select_option("fsdp")
    type_into(page.get_by_label("name", exact=True), "123")
    assert api.get("/runs")["items"] == []

    page.reload()
    submit.dblclick()
    expect(page.locator("h1")).to_have_text("123")
    [spec] = [run["spec"] for run in api.get("/runs")["items"]]
    assert (spec["optimizer"]["lr"], spec["train"]["micro_batches"], spec["train"]["parallel"]) == (3e-4, 9, "fsdp")


def test_each_methods_preset_fills_the_form(api, page, visit):
    visit("/submit?set.data.train=/data/anything")
    for method in METHODS:
        page.locator(".choice strong").get_by_text(method, exact=True).click()
        expect(page.locator(".yaml")).to_contain_text(f"method: {method}")
        page.get_by_role("link", name="small", exact=True).click()
        expect(page.get_by_label("name", exact=True)).to_have_attribute("placeholder", f"{method}-small")
        type_into(page.get_by_label("Find an option"), "objective.")
        expect(page.locator(".options .field").first).to_be_visible()


def test_it_is_ready_only_once_a_worker_has_found_its_paths_and_a_node_could_hold_it(api, node, page, visit, tmp_path):
    visit("/submit")
    page.get_by_label("data.train").click()
    page.keyboard.insert_text(str(tmp_path / "music"))  # pasted
    page.keyboard.press("Tab")
    page.keyboard.type("typed\n")
    page.get_by_label("Find an option").press_sequentially("resources.\n")
    expect(page.locator(".yaml")).to_contain_text("name: typed")
    check_as_a_worker(api, node, page)
    expect(page.get_by_label("data.train")).to_have_accessible_description(re.compile("not exist .seen from node a"))
    expect(page.get_by_role("button", name="Submit")).to_be_disabled()

    write(tmp_path / "music", {"take.wav": ""})
    page.get_by_role("button", name="Check again").click()
    check_as_a_worker(api, node, page)
    expect(status(page)).to_have_text("Ready to submit.")

    page.get_by_label("resources.device", exact=True).select_option("cuda")
    check_as_a_worker(api, node, page)
    expect(status(page)).to_have_text("It can be submitted, with 1 warning.")
    expect(page.locator(".callout.warn")).to_contain_text("1 GPU on one node, and no node has any")

    node.beat(state="offline")
    page.get_by_label("resources.device", exact=True).select_option("cpu")
    expect(status(page)).to_contain_text("No worker answers")
    assert api.get("/runs")["items"] == []  # though Enter was pressed twice


def test_yaml_outlives_the_form_a_reload_back_and_a_sign_in(api, page, visit, provoked):
    provoked += ["422", "401"]
    member, editor = api.token("member"), page.get_by_label("Spec as YAML")
    visit("/submit", member["token"])
    page.get_by_role("button", name="Edit as YAML").click()
    text = "method: tts # mine\ntags: [a]\ndata: {train: /data/x}\nsede: 1"
    type_into(editor, text)
    expect(page.locator(".callout.bad")).to_contain_text("sede: unknown key")
    page.reload()
    expect(editor).to_have_value(text)

    page.get_by_role("button", name="Back to the form").click()
    expect(page.get_by_label("data.train")).to_have_value("/data/x")
    expect(page.get_by_label("tags")).to_have_value("a")
    expect(page.locator(".choice[aria-current=true] strong")).to_have_text("tts")
    expect(page.locator(".callout.warn")).to_contain_text("no place for sede")
    type_into(page.get_by_label("name", exact=True), "n")
    page.get_by_role("button", name="Edit as YAML").click()
    page.get_by_role("dialog", name="Replace your YAML?").get_by_role("button", name="Close").click()
    page.go_back()
    expect(editor).to_have_value(text)

    editor.press("ControlOrMeta+End")
    editor.press_sequentially("]:\n[")
    page.get_by_role("button", name="Back to the form").click()
    expect(page.locator(".callout.warn")).to_contain_text("could not be read")
    page.get_by_role("link", name="Return to the YAML").click()
    editor.press("ControlOrMeta+End")
    for _ in "sede: 1]:\n[":
        editor.press("Backspace")
    expect(status(page)).to_contain_text("No worker answers")
    api.call("DELETE", f"/tokens/{member['id']}", 204)
    page.get_by_role("button", name="Submit").click()
    type_into(page.get_by_label("Token"), "admin\n")
    expect(editor).to_have_value(text.removesuffix("sede: 1"))

    editor.press("Control+Enter")
    expect(page.locator("h1")).to_have_text("tts-tiny")
    page.get_by_role("link", name="Submit").click()
    expect(page.get_by_label("data.train")).to_be_visible()
    expect(page.get_by_text("Return to the YAML")).to_be_hidden()


def test_after_a_cut_the_form_checks_again_and_a_lost_answer_makes_no_second_run(api, page, visit, provoked):
    provoked += ["ERR_", "422"]
    visit("/submit")
    page.get_by_label("data.train").wait_for()
    api.stop()
    type_into(page.get_by_label("data.train"), "/data/x")
    expect(page.get_by_text("The API cannot be reached")).to_be_visible()
    api.start()
    expect(page.get_by_text("Memory a device")).to_be_visible()
    expect(page.get_by_text("The API cannot be reached")).to_be_hidden()

    page.route("**/runs", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_role("button", name="Submit").click()
    expect(status(page)).to_contain_text("may or may not exist")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".identity")).to_be_visible()
    assert len(api.get("/runs")["items"]) == 1


def test_code_comes_from_a_folder_or_an_earlier_run(api, node, page, visit, tmp_path, provoked):
    provoked.append("422")  # of what is half typed
    code = {"train.py": "pass", f"{'déjà/' * 25}long.py": "x" * 512, "empty.py": ""}
    keys = {".env": "A=1", "prod.env": "A=1", "id": "-----BEGIN RSA PRIVATE KEY", "a.p12": "", ".ssh/config": ""}
    caches = {"v/pyvenv.cfg": "", "v/lib/a.py": "", "__pycache__/a.txt": "", "a.egg-info/b": "", "c/CACHEDIR.TAG": ""}
    write(folder := tmp_path / "code", code | keys | caches)
    visit("/submit?method=script")
    expect(page.get_by_text("Your token may not run code")).to_be_visible()

    visit("/submit", api.headers_of("coder", run_code=True)["Authorization"].split()[1])
    page.locator(".choice", has_text="PyTorch script").click()
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload a folder").click()
    chooser.value.set_files(folder)
    page.get_by_role("button", name="Upload", exact=True).click()
    expect(page.locator("datalist option[value='train.py']").first).to_be_attached()
    type_into(page.get_by_label("script.entry"), "train.py")
    type_into(page.get_by_label("script.params"), '{"lr": 1, "n": 5}')
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".facts")).to_contain_text("script train.py")
    [run] = api.get("/runs")["items"]
    stored = archives.read(api.http.get(f"/code/{run['spec']['code']}/archive").content)
    assert stored == archives.read(packing.pack(folder).content)
    assert stored.keys() == code.keys()

    node.work().ship(attempt := f"{run['id']}-1", {"kind": "started"})
    node.measure(attempt, [1, 2], name="nll")
    expect(page.locator(".stats .stat", has_text="nll")).to_contain_text("2")
    assert not {"Loss", "Parameters", "val/loss"} & {*page.locator(".stats dt").all_inner_texts()}

    page.keyboard.type("gs")
    page.locator(".choice", has_text="PyTorch script").click()
    page.get_by_label("From an earlier run").select_option(index=1)
    expect(page.get_by_label("script.entry")).to_have_value("train.py")
    page.get_by_role("link", name="Start from its spec").click()
    type_into(page.get_by_label("lr", exact=True), "2")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".identity")).to_be_visible()
    assert api.get("/runs")["items"][0]["spec"]["script"]["params"] == {"lr": 2, "n": 5}

    page.keyboard.type("gs")
    page.locator(".choice", has_text="own method").click()
    page.get_by_label("From an earlier run").select_option(index=1)
    type_into(page.get_by_label("method", exact=True), "trian:Mine")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".facts")).to_contain_text("trian:Mine")
    node.send(f"checks/{api.get('/runs')['items'][0]['id']}", problems=[{"field": "method", "message": "no module"}])
    page.get_by_role("link", name="Correct its spec").click()
    type_into(page.get_by_label("method", exact=True), "train:Mine")
    expect(page.locator(".yaml")).not_to_contain_text("optimizer")  # whose defaults are the class's to give
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".facts")).to_contain_text("train:Mine")


def test_a_folders_own_spec_fills_the_fields_that_are_empty(api, page, visit, tmp_path, provoked):
    provoked.append("422")
    write(folder := tmp_path / "code", {"train.py": "pass"})
    spec = "name: theirs\r\nmethod: script\r\ncode: .\r\nscript: {entry: train.py, params: {lr: 1e-2}}\r\n"
    (folder / "run.yaml").write_bytes(spec.encode("utf-16"))
    visit("/submit?method=script", api.headers_of("coder", run_code=True)["Authorization"].split()[1])
    type_into(page.get_by_label("name", exact=True), "mine")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload a folder").click()
    chooser.value.set_files(folder)
    page.get_by_role("button", name="Upload", exact=True).click()
    expect(page.get_by_label("script.entry")).to_have_value("train.py")

    type_into(env := page.get_by_label("env", exact=True), "{A: b}")
    expect(env).to_have_accessible_description(re.compile("Write it as JSON"))
    type_into(env, '{"A": "b"}')
    page.get_by_role("button", name="Edit as YAML").press("Enter")
    expect(page.get_by_role("button", name="Back to the form")).to_be_focused()
    page.locator("h1").click()
    page.keyboard.press("Control+Enter")
    expect(page.locator("h1")).to_have_text("mine")
    assert api.get("/runs")["items"][0]["spec"]["script"]["params"] == {"lr": 0.01}
