import codecs
import os
import subprocess

import pytest
from uv import find_uv_bin

from dalsegno import DalSegnoError
from dalsegno.storage import fetching
from dalsegno.worker.launch import environments
from dalsegno.worker.launch.environments import Environments, site_of
from support.packages import only_from, wheel, write


@pytest.fixture
def index(tmp_path, monkeypatch):
    for name, value in only_from(tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    wheel(tmp_path / "index", "tone", "1.0", requires=["torch", "einops"])
    return tmp_path / "index"


def build(folder, files, packages=None, node="node", code="code"):
    with Environments(folder / node, 1).held(write(folder / code, files), f"sha256:{code}", packages) as environment:
        return environment


def says(environment, code):
    command = [environment.folder / "bin/python", "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd="/").stdout.strip()


def test_it_holds_only_what_the_worker_lacks_and_sees_the_rest(index, tmp_path):
    built = build(tmp_path, {"requirements.txt": "tone\ndalsegno"})
    assert {"tone==1.0"} < set(built.packages) and any(pin.startswith("einops==") for pin in built.packages)
    assert [path.name for path in site_of(built.folder).glob("*.dist-info")] == ["tone-1.0.dist-info"]
    assert says(built, "import tone, einops, dalsegno.training; print(tone.VERSION)") == "1.0"


def test_a_package_of_the_workers_can_be_another_version(index, tmp_path):
    wheel(index, "einops", "0.1")
    built = build(tmp_path, {"pyproject.toml": "[project]\nname = 'a'\ndependencies = ['einops<0.2']"})
    assert says(built, "import einops; print(einops.VERSION)") == "0.1"


def test_an_edit_to_the_code_builds_nothing_and_another_node_gets_the_first_resolution(index, tmp_path, monkeypatch):
    first = build(tmp_path, {"requirements.txt": "tone", "train.py": "1"})
    wheel(index, "tone", "2.0")
    elsewhere = build(tmp_path, {}, first.packages, node="other")
    assert (says(elsewhere, "import tone; print(tone.VERSION)"), elsewhere.digest) == ("1.0", first.digest)
    assert build(tmp_path, {}, node="third").packages == ["tone==2.0"]
    monkeypatch.setattr(environments, "_uv", lambda *_: pytest.fail("uv was run"))
    assert build(tmp_path, {"requirements.txt": "tone  # pitch", "train.py": "2"}, code="edited") == first


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": codecs.BOM_UTF16_LE + "# frozen\r\ntone==1.0\r\n".encode("utf-16-le")},
        {"requirements.txt": "-e .\n-r more/base.txt", "more/base.txt": "tone \\\n  >=1"},
        {"pyproject.toml": "[tool.ruff]\nline-length = 99", "requirements.txt": "Tone"},
    ],
)
def test_requirements_are_read_as_people_write_them(index, tmp_path, files):
    assert "tone==1.0" in build(tmp_path, files).packages


def test_a_lock_file_gives_its_versions(index, tmp_path):
    wheel(index, "pitch", "1.0")
    project = "[project]\nname = 'a'\nversion = '1'\nrequires-python = '>=3.11'\ndependencies = ['pitch']"
    subprocess.run([find_uv_bin(), "lock", "-q"], cwd=write(tmp_path / "code", {"pyproject.toml": project}), check=True)
    wheel(index, "pitch", "2.0")
    assert build(tmp_path, {}).packages == ["pitch==1.0"]
    for newer in ("'pitch>=2'", "'pitch', 'tone'"):
        with pytest.raises(DalSegnoError, match=r"pyproject.toml, line 5: .* run `uv lock`"):
            build(tmp_path, {"pyproject.toml": project.replace("'pitch'", newer)})
    write(tmp_path / "code", {"pyproject.toml": project})
    with (tmp_path / "code/uv.lock").open("a") as lock:
        lock.write(f'\n[[package]]\nname = "torch"\nversion = "1.9.0"\nsource = {{ registry = "{index}" }}\n')
    with pytest.raises(DalSegnoError, match=r"uv.lock.* would replace the worker's torch"):
        build(tmp_path, {})


@pytest.mark.parametrize("line", ["./wheels/pitch-1.0-py3-none-any.whl", "-f wheels\npitch"])
def test_a_wheel_among_the_code_is_found_on_every_node(index, tmp_path, line):
    for code in ("code", "copy"):
        wheel(tmp_path / code / "wheels", "pitch", "1.0")
    first = build(tmp_path, {"requirements.txt": line})
    other = build(tmp_path, {"requirements.txt": line}, first.packages, node="other", code="copy")
    assert says(other, "import pitch; print(pitch.VERSION)") == "1.0"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tone\ntorch==1.9", r"requirements.txt, line 2: 'torch==1.9' would replace the worker's torch"),
        ("old", r"requirements.txt, line 1: 'old' would replace the worker's torch"),
        ("tone\n\nabsent>=3", r"requirements.txt, line 3: 'absent>=3' cannot be installed"),
        ("tone\nnumpy=1.2", r"requirements.txt, line 2: 'numpy=1.2' cannot be installed"),
        ("-r ../../secret.txt", r"requirements.txt, line 1: .* is no file of the code"),
    ],
)
def test_a_requirement_that_cannot_be_met_is_named_by_its_line(index, tmp_path, text, words):
    wheel(index, "old", "1.0", requires=["torch<2"])
    with pytest.raises(DalSegnoError, match=words):
        build(tmp_path, {"requirements.txt": text})


def test_old_environments_go_past_the_bound_unless_they_are_in_use(index, tmp_path, monkeypatch):
    monkeypatch.setattr(fetching, "GRACE_SECONDS", 60)
    shelf, folders = Environments(tmp_path / "node", 1e-9), {}
    for name in "abc":
        wheel(index, name, "1.0")
        folders[name] = write(tmp_path / name, {"requirements.txt": name})
    with shelf.held(folders["a"], "a", None) as unused:
        pass
    with shelf.held(folders["b"], "b", None) as used:
        for environment in (unused, used):
            os.utime(environment.folder, (0, 0))
        with shelf.held(folders["c"], "c", None) as new:
            assert [one.folder.exists() for one in (unused, used, new)] == [False, True, True]
