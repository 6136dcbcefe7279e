import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from dalsegno import Client
from dalsegno.documents import flatten
from support.browser import type_into
from support.cluster import QUICK, Cluster
from support.packages import write
from support.scripts import COUNTER, SCORER
from support.waiting import until_in_page

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(starter, tmp_path, servers):
    cluster = servers.enter_context(Cluster(tmp_path, starter("audio_ssl")["run.yaml"]))
    cluster.spawn("up", "up", "--port", str(cluster.port))
    cluster.wait_for_log("up", "Dashboard: ")
    return cluster


def wait_for_points(page, count):
    until_in_page(page, f"document.querySelector('.plot')?.data?.[0].x.length === {count}")


def test_from_the_printed_link_to_a_trained_heard_compared_and_cancelled_run(page, cluster):
    page.goto(re.search(r"Dashboard: (\S+)", cluster.log("up"))[1])
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert page.url == f"{cluster.url}/ui"

    cluster.inject(hold=11)
    quick = {f"set.{field}": value for field, value in flatten(QUICK).items() if field != "evaluation.when"}
    page.goto(f"{cluster.url}/ui/submit?{urlencode(quick)}")
    type_into(page.get_by_label("data.train"), cluster.spec()["data"]["train"])
    type_into(page.get_by_label("name", exact=True), "first")
    page.get_by_role("button", name="Submit").click()
    wait_for_points(page, 10)
    with page.expect_request(re.compile(r"/metrics\?.*cursor=")):
        cluster.inject()
    wait_for_points(page, 40)
    expect(page.locator(".identity .badge")).to_have_text("succeeded")

    page.get_by_role("link", name="samples").click()
    page.get_by_role("button", name="play neighbours-1").click()
    until_in_page(page, "() => document.querySelector('audio').currentTime > 0.2")
    expect(page.locator(".playhead")).to_be_visible()

    cluster.inject(hold=6)
    page.get_by_role("link", name="spec").click()
    page.get_by_role("button", name="New run from this spec").click()
    type_into(page.get_by_label("name", exact=True), "second")
    type_into(page.get_by_label("optimizer.lr"), "2e-3")
    page.get_by_role("button", name="Submit").click()
    wait_for_points(page, 5)

    page.get_by_role("link", name="Runs").click()
    page.get_by_label("Select first").check()
    page.get_by_label("Select second").check()
    page.get_by_role("link", name="Compare 2").click()
    until_in_page(page, "() => document.querySelector('.plot')?.data?.map(t => t.x.length).join() === '40,5'")
    page.get_by_role("link", name="scores").click()
    expect(page.get_by_text("Scores of first, step 40")).to_be_visible()
    expect(page.locator(".score").first).to_contain_text(re.compile(r"retrieval[\d.]+ to "))
    page.get_by_role("link", name="specs").click()
    expect(page.locator("tbody tr")).to_have_text(["optimizer.lr0.0010.002"])

    page.get_by_role("link", name="second", exact=True).click()
    page.get_by_role("button", name="Cancel", exact=True).click()
    page.get_by_role("button", name="Cancel the run").click()
    expect(page.locator(".identity .badge")).to_have_text("cancelled")
    assert {run.name: run.state for run in cluster.client.runs()} == {"first": "succeeded", "second": "cancelled"}


def test_a_scripts_run_is_evaluated_and_forked_with_its_own_fields(page, cluster, tmp_path):
    link = re.search(r"Dashboard: (\S+)", cluster.log("up"))[1]
    client = Client(cluster.url, link.partition("token=")[2])
    spec = {"method": "script", "code": write(tmp_path / "code", {"train.py": COUNTER, "eval.py": SCORER})}
    spec["script"] = {"entry": "train.py", "params": {"steps": 5}}
    run = client.wait(client.submit(spec | {"evaluation": {"entry": "eval.py", "when": "never"}}))
    page.goto(link)
    page.get_by_role("link", name=run.name, exact=True).click()
    page.get_by_role("button", name="Evaluate").click()
    page.get_by_role("dialog").get_by_role("button", name="Evaluate").click()
    expect(page.get_by_text("15.75").first).to_be_visible()

    page.get_by_role("button", name="Fork").click()
    page.get_by_label("script.params").click()
    page.keyboard.type('{"steps": 10}')
    expect(page.get_by_text("Ready to submit")).to_be_visible()
    expect(page.get_by_label("optimizer.lr").or_(page.get_by_text("Memory a device"))).to_have_count(0)
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("h1")).to_have_text("train-fork")
    assert client.wait(next(client.runs())).step == 10
