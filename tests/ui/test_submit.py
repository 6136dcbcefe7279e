import re

import pytest
from playwright.sync_api import expect

from dalsegno.spec import METHODS

pytestmark = pytest.mark.slow


def test_a_mistake_shows_at_its_field_before_anything_is_submitted(api, page, visit, provoked):
    provoked.append("422")
    visit("/submit")
    rate, submit = page.get_by_label("optimizer.lr"), page.get_by_role("button", name="Submit")
    page.get_by_label("data.train").fill("/data/music")
    rate.fill("-1")
    expect(rate).to_have_accessible_description(re.compile("greater than 0"))
    expect(rate).to_have_attribute("aria-invalid", "true")
    expect(submit).to_be_disabled()

    rate.fill("3e-4")
    page.get_by_label("resources.processes_per_node", exact=True).fill("8")
    expect(page.get_by_label("train.micro_batches")).to_have_accessible_description(re.compile("among 8 ranks"))
    page.get_by_label("train.micro_batches").fill("9")
    expect(page.locator(".problem.warn")).to_contain_text("do not split evenly")
    page.get_by_label("train.parallel").select_option("fsdp")
    page.get_by_label("name", exact=True).fill("123")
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
        page.get_by_label("Find an option").fill("objective.")
        expect(page.locator(".options .field").first).to_be_visible()


def test_a_spec_can_be_written_as_yaml(api, page, visit, provoked):
    provoked.append("422")
    visit("/submit")
    page.get_by_role("button", name="Edit as YAML").click()
    text = "method: tts\nname: pasted\ndata: {train: /data/speech.jsonl}\n"
    page.get_by_label("Spec as YAML").fill(f"{text}sede: 1")
    expect(page.locator(".callout.bad")).to_contain_text("sede: unknown key")
    page.get_by_label("Spec as YAML").fill(text)
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("h1")).to_have_text("pasted")


def test_a_field_takes_keys_and_enter_submits_nothing(api, page, visit):
    visit("/submit")
    page.get_by_label("data.train").click()
    page.keyboard.type("/data/music")
    page.keyboard.press("Tab")
    page.keyboard.type("typed\n")
    expect(page.locator(".yaml")).to_contain_text("name: typed")
    expect(page.get_by_role("status").filter(has_text="Ready to submit")).to_be_visible()
    assert api.get("/runs")["items"] == []
