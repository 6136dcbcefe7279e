import subprocess
import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from dalsegno.api.ui.routes import inside

OURS = {"X-Requested-With": "dalsegno"}


@pytest.fixture
def stranger(api):
    return TestClient(api.app, follow_redirects=False)


def sign_in(client, token="admin", headers=OURS):
    return client.post("/ui/session", json={"token": token}, headers=headers)


def test_only_the_sign_in_page_and_its_files_are_open(stranger):
    assert stranger.get("/").headers["location"] == "/ui"
    assert stranger.get("/ui/runs/r1?log=1").headers["location"] == "/ui/sign-in?next=%2Fui%2Fruns%2Fr1%3Flog%3D1"
    paths = ["sign-in", "static/sign-in.js", "static/main.js", "plotly.js"]
    assert [stranger.get(f"/ui/{path}").status_code for path in paths] == [200, 200, 401, 401]
    sign_in(stranger)
    assert [stranger.get(f"/ui/{path}").status_code for path in paths] == [200] * 4
    assert stranger.get("/ui/static/%2e%2e/routes.py").status_code == 404


def test_the_cookie_is_kept_from_scripts_other_sites_and_plain_http(api, stranger):
    flags = sign_in(stranger).headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=strict"} <= set(flags)
    assert "Secure" not in flags
    assert "Secure" in sign_in(TestClient(api.app, base_url="https://testserver")).headers["set-cookie"]
    behind_a_proxy = OURS | {"Origin": "https://testserver"}
    assert "Secure" in sign_in(TestClient(api.app), headers=behind_a_proxy).headers["set-cookie"]


def test_signing_in_takes_a_token_that_may_read_sent_by_our_own_page(api, stranger):
    assert sign_in(stranger, "wrong").status_code == 401
    assert sign_in(stranger, api.token("worker")["token"]).status_code == 403
    assert sign_in(stranger, headers={}).status_code == 403
    assert not stranger.cookies


@pytest.mark.parametrize(
    "target", ["//example.org", "https://example.org/ui", "/ui/../tokens", "/ui/%2e%2e/x", "/uix", "/ui/\\x", "/ui\n"]
)
def test_sign_in_never_leads_out_of_the_dashboard(stranger, target):
    assert 'data-next="/ui"' in stranger.get("/ui/sign-in", params={"next": target}).text
    assert inside("/ui/runs/r1/logs?rank=1") == "/ui/runs/r1/logs?rank=1"


def test_pages_allow_no_inline_or_foreign_code(stranger):
    sign_in(stranger)
    for path in ("/ui", "/ui/sign-in"):
        policy = stranger.get(path).headers["content-security-policy"]
        assert "default-src 'none'; script-src 'self';" in policy
        assert "unsafe" not in policy


def test_plotly_comes_compressed_and_cacheable(stranger):
    sign_in(stranger)
    reply = stranger.get("/ui/plotly.js")
    assert "plotly.js v" in reply.text[:100]
    assert int(reply.headers["content-length"]) < len(reply.content) / 2
    assert "immutable" in reply.headers["cache-control"]


def test_the_dashboard_is_no_part_of_the_openapi_document(api):
    assert [path for path in api.app.openapi()["paths"] if path == "/" or path.startswith("/ui")] == []


def test_no_browser_test_fills_a_field_without_pressing_keys():
    """Playwright's `fill` sets the value directly, so it passes on a field that takes no key press."""
    tests = [path for path in Path(__file__).parent.glob("*.py") if path != Path(__file__)]
    assert tests
    assert [path.name for path in tests if ".fill(" in path.read_text()] == [], "use support.browser.type_into"


@pytest.mark.slow
def test_the_api_starts_without_importing_jinja2_or_plotly():
    code = "import sys, dalsegno.api.app; sys.exit(bool({'jinja2', 'plotly'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
