"""No Docker engine runs here, so the file is validated and its stack is not started."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from dalsegno.settings import Settings
from support.servers import program

ROOT = Path(__file__).parents[2]
REQUIRED = dict.fromkeys(("POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_SECRET_KEY", "DALSEGNO_TOKEN"), "secret") | {
    "DATA_DIR": "/data"
}


def compose(variables, *words):
    command = [program("docker-compose", "install it, as .ci/run does"), "--env-file", ROOT / ".env.example", *words]
    return subprocess.run(
        command, cwd=ROOT, env={"PATH": os.environ["PATH"], **variables}, capture_output=True, text=True, check=False
    )


def test_the_file_is_valid_and_gives_workers_no_database():
    done = compose(REQUIRED, "--profile", "gpu", "config", "--format", "json")
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]
    assert {name for name, service in services.items() if "ports" in service} == {"api"}
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"migrate"}
    assert "DALSEGNO_DATABASE_URL" not in services["gpu-worker"]["environment"]
    settings = {
        name for service in services.values() for name in service["environment"] if name.startswith("DALSEGNO_")
    }
    assert settings <= {f"DALSEGNO_{name.upper()}" for name in Settings.model_fields}


@pytest.mark.parametrize("unset", REQUIRED)
def test_no_secret_has_a_default(unset):
    done = compose({name: value for name, value in REQUIRED.items() if name != unset}, "config")
    assert done.returncode != 0
    assert unset in done.stderr
