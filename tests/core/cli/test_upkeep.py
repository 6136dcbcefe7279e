"""The admin's commands against an API on a socket, with a terminal where a person would have one."""

import os
import pty
import subprocess

import pytest

from support.api import Api
from support.cluster import DALSEGNO
from support.listening import Listener, two_runs
from support.nodes import PretendNode

pytestmark = pytest.mark.slow
PREFIX = "/ml"


@pytest.fixture
def api(tmp_path):
    return Api(tmp_path, "", public_url=f"https://example.com{PREFIX}")


@pytest.fixture
def command(api):
    with api.served() as http:
        service = {"DALSEGNO_URL": f"{http.base_url}{PREFIX}", "DALSEGNO_TOKEN": "admin"}

        def run(*words, keys=None, status=0):
            keyboard, terminal = pty.openpty()
            os.write(keyboard, (keys or "").encode())
            stdin = subprocess.DEVNULL if keys is None else terminal
            done = subprocess.run(
                [*DALSEGNO, *words], stdin=stdin, env=os.environ | service, capture_output=True, text=True
            )
            os.close(keyboard)
            os.close(terminal)
            assert done.returncode == status, done.stderr
            return done.stdout + done.stderr

        yield run


def test_deleting_asks_a_person_only_for_what_can_be_done_and_never_a_script(api, command):
    first, second, other = (api.submit({"tags": [tag]}) for tag in "aab")
    refusal = command("delete", "--tag", "a", keys="y\n", status=1)
    assert "[y/N]" not in refusal and first in refusal and second in refusal
    for tag in "ab":
        api.call("POST", "/runs/cancel", json={"tag": tag})
    assert f"Delete run {first} ('audio_ssl-tiny', by admin in default)" in command(
        "delete", first, keys="\n", status=1
    )
    assert "Deleted 2 runs" in command("delete", "--tag", "a", keys="y\n")
    assert "[y/N]" not in command("delete", other)
    assert api.get("/runs")["items"] == []
    assert command("audit", "--action", "run.delete").count("run.delete") == 3


def test_a_restore_of_any_size_shows_what_it_comes_to_before_it_asks(api, command, tmp_path, monkeypatch):
    command("backup", file := str(tmp_path / "backup.db"))
    run_id = api.submit()
    monkeypatch.setattr("dalsegno.api.routes.error_replies.MAX_BODY", 1000)
    assert "with 0 runs in all" in command("restore", file, keys="no\n", status=1)
    api.run(run_id)
    former = command("restore", file, keys="yes\n").partition("as it was is in ")[2].split()[0]
    api.get(f"/runs/{run_id}", 404)
    command("restore", former, "--yes", keys="")
    api.run(run_id)


def test_gc_shows_before_it_frees(api, command):
    api.service.store.write("prepared/settings/shelf/part", b"x" * 2000)
    assert "2.0 kB" in command("storage")
    assert "prepared/settings/shelf" in command("gc", "--older-than", "0", keys="n\n", status=1)
    assert "Freed 2.0 kB" in command("gc", "--older-than", "0", keys="y\n")
    assert list(api.service.store.list()) == []


def test_doctor_does_not_fail_a_cluster_for_being_full(tmp_path, api, request):
    node = PretendNode(api, slots=1)
    api.submit()
    node.work()
    said = request.getfixturevalue("command")("doctor")
    assert "untried    the nodes, since no ready node has a free device" in said


@pytest.fixture
def runs(api):
    """Made before the API is served, whose own scheduling would take the pretend node's messages."""
    return two_runs(PretendNode(api), 6)


def test_a_listening_test_is_made_closed_and_exported(api, runs, command, tmp_path):
    test_id, *_ = (made := command("listening", "create", *runs)).split()
    assert f"{PREFIX}/ui/listening/{test_id}" in made
    Listener(api, test_id, "listener").vote(lambda _: "b")
    assert "B's share is 100% (95% interval 52% to 100%; pairs: 6), so B is preferred" in command(
        "listening", "close", test_id, keys="y\n"
    )
    assert "pairs.jsonl: 6" in command("listening", "export", test_id, "--out", str(tmp_path / "votes"))
    assert "Nothing was changed" in command("listening", "delete", test_id, keys="n\n", status=1)
    assert "closed" in command("listening")
