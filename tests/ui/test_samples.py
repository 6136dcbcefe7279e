import io

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from dalsegno.training.media.video import write_video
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


def test_each_side_shows_the_spectrogram_of_its_step_and_takes_over_the_others_place(node, page, visit, running):
    run_id, attempt = running()
    for step, hertz in {10: 300, 20: 1000, 30: 5000}.items():
        node.render(attempt, step, {"take.wav": tone(hertz)})
    visit(f"/runs/{run_id}/samples")
    page.get_by_label("Side by side with").select_option("another step of this run")
    page.get_by_label("Step of side B").fill("1")
    page.reload()
    expect(page.locator("output strong")).to_have_text(["step 30", "step 20"])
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
