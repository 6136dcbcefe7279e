"""`make lint` holds the parts apart. These plant a violation in a copy, to show that it would be found."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def lint(folder, planted):
    subprocess.run([ROOT / ".ci" / "as-installed", folder], check=True)
    for file, line in planted.items():
        with (folder / "dalsegno" / file).open("a") as source:
            source.write(f"\n{line}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", ROOT / "pyproject.toml"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_source_keeps_its_layers(tmp_path):
    assert " 0 broken" in lint(tmp_path, {}).stdout


@pytest.mark.parametrize(
    ("file", "line", "contract"),
    [
        ("api/service.py", "from dalsegno.training.engine.loop import Loop", "never on each other"),
        ("worker/agent.py", "from dalsegno.api.db import tables", "never on each other"),
        ("spec/run.py", "from dalsegno.worker import link", "never on each other"),
        ("training/methods/tts/spec.py", "from .model import Network", "specs do not"),
        ("training/seeds.py", "import sqlalchemy", "nothing of the service"),
        ("training/methods/tts/data.py", "from ..composer import midi", "import each other"),
        ("api/jobs/states.py", "from ..routes import views", "imports the routes"),
    ],
)
def test_a_violation_is_found(tmp_path, file, line, contract):
    done = lint(tmp_path, {file: line})
    assert done.returncode == 1
    assert f"{contract} BROKEN" in " ".join(done.stdout.split())
