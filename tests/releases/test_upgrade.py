"""A home that 0.1.0's own service has filled, taken over by this version. It needs git's history."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import releases
from support.cluster import DALSEGNO
from support.waiting import until

pytestmark = [pytest.mark.drill, pytest.mark.timeout(1200)]
PROGRAM = Path(__file__).with_name("users_program.py")


@contextmanager
def up(environment, home):
    (home / "url").unlink(missing_ok=True)
    with subprocess.Popen([*DALSEGNO, "up", "--port", "0"], env=environment, cwd=home.parent) as service:
        try:
            until(lambda: (home / "url").exists() and (home / "url").read_text(), "the service to be up")
            yield
        finally:
            service.terminate()
    assert service.returncode == 0


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_paused_runs_of_every_method_resume_on_their_curves_for_the_old_client(kind, request, tmp_path, monkeypatch):
    monkeypatch.setenv("DALSEGNO_HOME", str(home := tmp_path / "home"))
    if kind == "postgres":
        monkeypatch.setenv("DALSEGNO_DATABASE_URL", request.getfixturevalue("postgres").new_database())
    old = releases.unpack("0.1.0", tmp_path / "0.1.0")
    with up(old, home):
        subprocess.run([sys.executable, PROGRAM, "before", tmp_path], env=old, check=True)
    with up(os.environ, home):
        subprocess.run([sys.executable, PROGRAM, "after", tmp_path], env=old, check=True)
        for words in ("runs", "nodes", "queue"):
            subprocess.run([*DALSEGNO, words], env=old, check=True)
    refused = subprocess.run([*DALSEGNO, "up", "--port", "0"], env=old, capture_output=True, text=True, check=False)
    assert "newer than this dalsegno" in refused.stderr
