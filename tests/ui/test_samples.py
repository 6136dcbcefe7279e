import io

import numpy as np
import pytest
import soundfile
from PIL import Image
from playwright.sync_api import expect

from dalsegno.training.media.video import write_video
from support.evaluations import evaluate
from support.midi import write_midi
from support.waiting import until_in_page

pytestmark = pytest.mark.slow
RATE = 16_000

LOUDEST_ROW = """canvas => {
    const {data} = canvas.getContext('2d').getImageData(canvas.width / 2, 0, 1, canvas.height);
    const rows = Array.from({length: canvas.height}, (_, row) => data[4 * row] + data[4 * row + 1]);
    return 1 - (rows.indexOf(Math.max(...rows)) + 0.5) / canvas.height;
}"""


def tone(hertz, seconds=20):
    file = io.BytesIO()
    soundfile.write(file, 0.1 * np.sin(2 * np.pi * hertz * np.arange(seconds * RATE) / RATE), RATE, format="WAV")
    return "audio/wav", file.getvalue()


def picture(width):
    Image.new("RGB", (width, 1)).save(file := io.BytesIO(), "PNG")
    return "image/png", file.getvalue()


def test_each_side_shows_the_spectrogram_of_its_step_and_takes_over_the_others_place(node, page, visit, running):
    run_id, attempt = running()
    for step, hertz in {10: 300, 20: 1000, 30: 5000}.items():
        node.render(attempt, step, {"take.wav": tone(hertz)})
    visit(f"/runs/{run_id}/samples")
    page.get_by_label("Side by side with").press("ArrowDown")
    page.get_by_label("Step of side B").press("ArrowRight")
    page.reload()
    expect(page.locator("output strong")).to_have_text(["step 30", "step 20"])
    expect(page.get_by_role("link", name="Listening test")).to_have_attribute(
        "href", f"/ui/listening?a={run_id}%3A30&b={run_id}%3A20"
    )
    expect(page.locator(".spectrum span", has_text="1 kHz")).to_have_count(2)
    heights = [canvas.evaluate(LOUDEST_ROW) for canvas in page.locator("canvas").all()]
    assert heights == pytest.approx(np.log1p(np.array([5000, 1000]) / 700) / np.log1p(RATE / 2 / 700), abs=0.015)

    page.locator(".stage").first.click()  # in the middle
    page.get_by_role("button", name="pause take").wait_for()
    page.get_by_role("button", name="play take").click()
    [first, second] = page.locator("audio").evaluate_all("all => all.map(one => [one.paused, one.currentTime])")
    assert (first[0], second[0]) == (True, False)
    assert second[1] > 9


def test_a_pieces_files_share_a_card_and_its_notes_follow_the_tempo(node, page, visit, running, tmp_path):
    run_id, attempt = running()
    write_midi(tmp_path / "a.mid", [(0, 60, 1), (1, 64, 2), (300, 67, 1)], tempos=[(0, 120), (2, 60)])
    midi = (tmp_path / "a.mid").read_bytes()
    node.render(attempt, 1, {"a.mid": ("audio/midi", midi), "a.png": ("image/png", b""), "a.wav": tone(440, 2)})
    visit(f"/runs/{run_id}/samples")
    expect(page.locator(".piece")).to_have_count(1)
    expect(page.locator(".piece a")).to_have_text(["mid", "png", "wav"])
    expect(page.get_by_label("Piano roll")).to_have_attribute("width", "1280")
    notes = page.evaluate(
        "async bytes => (await import('/ui/static/samples/midi.js')).readNotes(new Uint8Array(bytes).buffer)", [*midi]
    )
    timed = [(note["pitch"], note["start"], note["end"]) for note in notes]
    assert timed == [(60, 0, 0.5), (64, 0.5, 2), (67, 299, 300)]


def test_the_videos_of_two_runs_play_together(node, page, visit, running, tmp_path):
    write_video(tmp_path / "clip.mp4", np.zeros((40, 16, 16, 3), np.uint8), 10)
    runs = [running(), running()]
    for _, attempt in runs:
        node.render(attempt, 1, {"clip.mp4": ("video/mp4", (tmp_path / "clip.mp4").read_bytes())})
    visit(f"/compare/samples?run={runs[0][0]}&run={runs[1][0]}")
    page.get_by_role("button", name="play clip").first.click()
    until_in_page(page, "() => [...document.querySelectorAll('video')].filter(v => v.currentTime > 0).length === 2")
    page.get_by_role("button", name="pause clip").last.click()
    expect(page.get_by_role("button", name="play clip")).to_have_count(2)


def test_while_the_network_is_cut_nothing_of_another_step_is_shown_and_then_it_recovers(
    node, page, visit, running, provoked
):
    run_id, attempt = running()
    for step, hertz in {1: 300, 2: 5000}.items():
        words = f"<b>step {step}</b> é".encode() + b"." * 60_000 * (step == 1)
        node.render(attempt, step, {"a.wav": tone(hertz, 1), "a.png": picture(step), "a.txt": ("text/plain", words)})
    visit(f"/runs/{run_id}/samples")
    expect(page.locator(".piece pre")).to_have_text("<b>step 2</b> é")
    expect(page.locator(".spectrum span", has_text="1 kHz")).to_be_visible()
    until_in_page(page, "() => document.querySelector('.piece img').naturalWidth === 2")

    provoked.append("ERR_")
    page.route("**/samples/1/*", lambda route: route.abort())
    page.get_by_label("Step of side A").press("Home")
    expect(page.locator(".piece .problem")).to_contain_text("Trying again")
    expect(page.locator("output strong")).to_have_text("step 1")
    assert page.locator(".piece pre").count() == page.locator(".piece img").evaluate("img => img.naturalWidth") == 0
    is_blank = "c => !c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"
    assert page.evaluate(f"({is_blank})(document.querySelector('canvas'))")

    page.unroute("**/samples/1/*")
    expect(page.locator(".piece pre")).to_contain_text("<b>step 1</b> é...")
    expect(page.get_by_text("These are its first 50 kB")).to_be_visible()
    expect(page.locator(".piece .problem")).to_have_count(0)
    expect(page.locator(".spectrum span", has_text="1 kHz")).to_be_visible()
    assert page.locator("canvas").evaluate(LOUDEST_ROW) < 0.2
    until_in_page(page, "() => document.querySelector('.piece img').naturalWidth === 1")


def test_samples_of_other_data_keep_apart_and_only_those_of_one_prompt_are_paired(api, node, page, visit, running):
    (first, attempt), (second, its_attempt) = running({"name": "first"}), running({"name": "second"})
    node.save(attempt, 10)
    node.save(its_attempt, 10)
    evaluate(api, node, f"{first}:10", samples={"1": "a dog", "2": "rain"})
    evaluate(api, node, f"{first}:10", data="/data/streets", samples={"1": "a car", "2": "rain"})
    evaluate(api, node, f"{second}:10", samples={"1": "a dog, heard as a frog", "2": "rain"})

    visit(f"/runs/{first}/samples")
    expect(page.locator("figcaption")).to_have_text(["a dog", "rain"])
    expect(page.get_by_label("Data of side A")).to_have_value("files held out from /data/music")
    expect(page.get_by_label("Step of side A")).to_be_disabled()

    visit(f"/compare/samples?run={first}&run={second}")
    cards = page.locator(".pair :is(figcaption, .absent)")
    expect(cards).to_have_text(["a dog", "a dog, heard as a frog", "rain", "rain"])
    page.get_by_label("Data of side A").press("ArrowDown")
    none = "No sample of this prompt"
    expect(cards).to_have_text(["a car", none, "rain", "rain", none, "a dog, heard as a frog"])
    expect(page.locator(".callout")).to_contain_text("made from different data")
