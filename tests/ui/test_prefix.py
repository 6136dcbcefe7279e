import io

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from support.browser import type_into

pytestmark = pytest.mark.slow
PREFIX = "/ml/dalsegno"


@pytest.fixture
def settings():
    return {"public_url": f"https://example.com{PREFIX}"}


def test_nothing_leaves_the_prefix_from_signing_in_to_signing_out(api, node, page, running):
    run_id, attempt = running({"name": "aria"})
    soundfile.write(sound := io.BytesIO(), np.zeros(16_000), 16_000, format="WAV")
    node.render(attempt, 1, {"take.wav": ("audio/wav", sound.getvalue())})
    node.measure(attempt, [1, 2])
    root, asked = api.url + PREFIX, []
    page.on("request", lambda request: asked.append(request.url))

    page.goto(f"{root}/ui?project=default")
    type_into(page.get_by_label("Token"), "admin")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="aria").click()
    page.locator(".nsewdrag").first.wait_for()
    page.get_by_role("link", name="samples").click()
    expect(page.locator(".spectrum span", has_text="1 kHz")).to_have_count(1)
    expect(page).to_have_url(f"{root}/ui/runs/{run_id}/samples")
    assert sum(url.endswith("main.js") for url in asked) == 1  # links were followed in place
    links = page.locator("[href], [src]").evaluate_all("all => all.map(one => one.href ?? one.src)")
    page.keyboard.type("gr")
    type_into(page.locator("input.search"), "ari")
    expect(page).to_have_url(f"{root}/ui?q=ari")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert [url for url in asked + links if not url.startswith(f"{root}/")] == []
    assert page.context.cookies() == []
