import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from dalsegno.documents import flatten
from support.browser import tab_to
from support.cluster import QUICK, TOKEN, Cluster
from support.waiting import until_in_page

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(starter, tmp_path, postgres, redis, s3, servers):
    urls = {"DATABASE": postgres.new_database(), "BROKER": redis.url, "STORE": s3}
    settings = {f"DALSEGNO_{name}_URL": url for name, url in urls.items()}
    return servers.enter_context(Cluster(tmp_path, starter("audio_ssl")["run.yaml"], settings)).start()


def test_a_whole_job_is_done_by_keyboard_alone_on_postgresql_redis_and_s3(cluster, page, provoked):
    provoked.append("422")  # of what is half typed
    keys, state, data = page.keyboard, page.locator(".identity .badge"), cluster.spec()["data"]["train"]

    def press(name, role="button", within=page):
        tab_to(within.get_by_role(role, name=name, exact=True))
        keys.press("Enter")

    def enter(label, text):
        tab_to(page.get_by_label(label, exact=True))
        keys.type(text)

    cluster.inject(hold=15)
    quick = {f"set.{field}": value for field, value in flatten(QUICK).items()}
    page.goto(f"{cluster.url}/ui/submit?{urlencode(quick)}")
    enter("Token", f"{TOKEN}\n")
    enter("data.train", f"{data}x")
    expect(page.locator(".callout.bad")).to_contain_text("does not exist (seen from node a)")
    keys.press("Backspace")
    enter("name", "first")
    expect(page.get_by_text(re.compile("Ready to submit|It can be submitted"))).to_be_visible()
    keys.press("Control+Enter")
    until_in_page(page, "document.querySelector('.plot')?.data?.[0].x.length === 14")

    press("Pause")
    expect(state).to_have_text("paused")
    cluster.inject()
    press("Resume")
    expect(state).to_have_text("succeeded")

    press("Evaluate")
    press("Evaluate", within=page.get_by_role("dialog"))
    expect(page.get_by_text("score at step 40")).to_be_visible()
    press("samples", "link")
    tab_to(page.get_by_role("button", name="play neighbours-1"))
    keys.press("Enter")
    until_in_page(page, "() => [...document.querySelectorAll('audio')].some(one => one.currentTime > 0)")

    tab_to(page.get_by_role("button", name="Fork", exact=True), "Shift+Tab")
    keys.press("Enter")
    enter("train.steps", "45")
    keys.press("Control+Enter")
    expect(page.locator("h1")).to_have_text("first-fork")
    expect(state).to_have_text("succeeded")

    keys.type("gr")
    expect(page.locator("tbody a.name")).to_have_count(2)
    keys.type("jxjx")
    tab_to(page.get_by_role("link", name="Compare 2"), "Shift+Tab")
    keys.press("Enter")
    until_in_page(page, "() => document.querySelector('.plot')?.data?.map(t => t.x.length).sort().join() === '40,45'")
    press("specs", "link")
    expect(page.get_by_role("row", name="train.steps")).to_contain_text(re.compile("4045|4540"))
