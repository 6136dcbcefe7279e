import re
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from support.browser import type_into
from support.listening import HIGH, LOW, Listener, rendered, tones, two_runs
from support.waiting import until_in_page

pytestmark = pytest.mark.slow

# Stands in for ears: of each sound that starts, its pitch, its peak as it is played, and its place.
EARS = """
window.heard = [];
const {start} = AudioBufferSourceNode.prototype, {linearRampToValueAtTime: ramp} = AudioParam.prototype;
let gain;
AudioParam.prototype.linearRampToValueAtTime = function (...given) { gain = given[0]; return ramp.apply(this, given); };
AudioBufferSourceNode.prototype.start = function (when, offset) {
    const wave = this.buffer.getChannelData(0).slice(4800, 9600);
    const hertz = 10 * wave.filter((value, index) => value > 0 && wave[index - 1] <= 0).length;
    heard.push({hertz, peak: gain * Math.max(...wave), offset});
    start.call(this, when, offset);
};
"""


def listen_to_both(page, number):
    """Gives what was heard."""
    expect(page.get_by_text(f"Pair {number} of")).to_be_visible()
    expect(page.locator(".sound small")).to_have_text(["not heard yet"] * 2)
    page.keyboard.press("1")
    page.keyboard.press("2")
    return page.evaluate("heard.slice(-2)")


def test_a_test_is_made_and_voted_on_by_keyboard_alone(api, node, page, visit, provoked):
    a = rendered(node, tones(LOW, 6, seconds=20, level=0.4), {"name": "low"})
    b = rendered(node, tones(HIGH, 6, seconds=20), {"name": "high"})
    page.add_init_script(EARS)
    provoked.append("422")
    visit(f"/listening?a={a}:100&b={b}:7")
    expect(page.get_by_label("Model A")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(f"{b}:7 has no samples")
    for text in (f"{b}:latest", "Which is <b>higher</b>?"):
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Which is <b>higher</b>?")).to_be_visible()
    page.keyboard.press("q")
    expect(page.get_by_text("Listen to both first")).to_be_visible()

    first, second = listen_to_both(page, 1)
    expect(page.get_by_text("Listen to both first")).to_have_count(0)
    assert [first["peak"], second["peak"]] == pytest.approx([0.1, 0.1], rel=0.05)
    until_in_page(page, "() => document.querySelector('[aria-label=Position]').value > 0")
    page.keyboard.press("1")
    page.keyboard.press("r")
    assert [one["offset"] > 0 for one in page.evaluate("heard.slice(-2)")] == [True, False]
    page.keyboard.press("Space")
    expect(page.locator(".sound small")).to_have_text(["heard"] * 2)
    page.keyboard.press("t")
    for number in range(2, 7):
        one, other = listen_to_both(page, number)
        page.keyboard.press("q" if one["hertz"] > other["hertz"] else "w")
    expect(page.get_by_text("You have voted on every pair")).to_be_visible()

    assert "?" not in page.url  # it is sent to others, whose places are their own
    page.reload()
    expect(page.get_by_text("Pair 1 of")).to_be_visible()
    for key, number in (("ArrowRight", 2), ("ArrowLeft", 1)):
        page.keyboard.press(key)
        expect(page.get_by_text(f"Pair {number} of")).to_be_visible()
    expect(page.get_by_role("button", name="No preference")).to_have_attribute("aria-pressed", "true")
    key, higher = ("q", 1) if first["hertz"] > second["hertz"] else ("w", 2)
    page.keyboard.press(key)
    expect(page.get_by_role("button", name=f"{higher} is better")).to_have_attribute("aria-pressed", "true")
    page.get_by_role("button", name="Finish and see the results").press("Enter")
    page.get_by_role("dialog").get_by_role("button", name="Finish").press("Enter")
    expect(page.get_by_role("heading", name="B is preferred: high, step 100")).to_be_visible()
    expect(page.locator(".stat", has_text="B's share")).to_contain_text("100%95%: 52% to 100%")

    page.get_by_role("button", name="A of sample-3.wav").press("Enter")
    until_in_page(page, f"() => Math.abs(heard.at(-1)?.hertz - {LOW}) < 30")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export 6 pairs").press("Enter")
    with ZipFile(download.value.path()) as archive:
        assert len(re.findall(rb'"chosen": "[^"]+-b\.wav"', archive.read("pairs.jsonl"))) == 6


def test_those_who_cannot_vote_are_told_why_and_see_the_tally_once_it_is_closed(api, node, page, visit):
    test_id = api.call("POST", "/listening-tests", 201, json=dict(zip("ab", two_runs(node, 2), strict=True)))["id"]
    Listener(api, test_id, "early").vote(lambda _: "a")
    api.call("PUT", "/projects/default", json={"members": ["early"]})
    for role, why in (("viewer", "needs the role member"), ("member", "Only members of the project default")):
        visit(f"/listening/{test_id}", api.token(role)["token"])
        expect(page.get_by_text(why)).to_be_visible()
        expect(page.get_by_role("button", name="Close the voting")).to_be_disabled()
    expect(page.get_by_role("row", name="early")).to_contain_text("2 of 2")
    api.call("POST", f"/listening-tests/{test_id}/close")
    expect(page.get_by_role("heading", name="Neither is clearly preferred")).to_be_visible()
    expect(page.get_by_role("columnheader", name="Your vote")).to_be_visible()


def test_levels_can_be_left_alone_and_a_lost_vote_or_sound_is_told(api, node, page, visit, provoked):
    a, b = rendered(node, tones(LOW, 2, level=0.4)), rendered(node, tones(HIGH, 2))
    page.add_init_script(EARS)
    provoked.extend(["ERR_FAILED", "404"])
    visit("/listening")
    page.get_by_role("button", name="New test").click()
    type_into(page.get_by_label("Model A"), a)
    type_into(page.get_by_label("Model B"), b)
    page.get_by_label("Match the levels").click()
    page.get_by_role("button", name="Make the test").click()
    assert sorted(one["peak"] for one in listen_to_both(page, 1)) == pytest.approx([0.1, 0.4], rel=0.05)

    page.route("**/vote", lambda route: route.abort())
    page.get_by_role("button", name="1 is better").click()
    expect(page.get_by_text("Your vote on pair 1 was not stored")).to_be_visible()
    held = []
    page.route("**/pairs/2/first", lambda route: held.append(route))
    with page.expect_response("**/pairs/2/second"):
        page.get_by_role("button", name="Next").click()
    expect(page.locator(".sound small")).to_have_text(["loading"] * 2)
    page.keyboard.press("2")
    held.pop().continue_()
    expect(page.locator(".sound small")).to_have_text(["not heard yet", re.compile("^(playing|heard)")])

    api.service.store.delete("listening")
    page.get_by_role("button", name="Previous").click()
    expect(page.get_by_text("gone from the store")).to_be_visible()

    page.get_by_role("button", name="Close the voting").click()
    page.get_by_role("button", name="End the voting").click()
    expect(page.get_by_role("heading", name="Nobody has voted")).to_be_visible()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete the test").click()
    expect(page.get_by_text("No listening tests yet")).to_be_visible()
