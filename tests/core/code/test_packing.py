import os
import subprocess

import pytest

from dalsegno import DalSegnoError
from dalsegno.code import archives
from dalsegno.code.packing import pack
from support.packages import write


def names(packed):
    return sorted(archives.read(packed.content))


def git(folder, *words):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words], cwd=folder, check=True)


def test_the_same_files_give_the_same_digest_and_come_back_as_they_were(tmp_path):
    files = {"train.py": "print(1)\r\n", "sub/Dvořák.txt": b"\0\xff", "run.sh": ""}
    a, b = (write(tmp_path / name, files) for name in "ab")
    os.utime(b / "train.py", (0, 0))
    assert pack(a).digest == pack(b).digest
    (b / "run.sh").chmod(0o700)
    assert pack(a).digest != pack(b).digest
    archives.unpack(pack(b).content, tmp_path / "out")
    assert pack(tmp_path / "out").digest == pack(b).digest


def test_caches_environments_data_and_keys_are_left_out_and_the_keys_are_named(tmp_path):
    left_out = ["__pycache__/a.pyc", "env/pyvenv.cfg", "env/lib/b.py", "songs/a.wav", ".env", ".ssh/config"]
    keys = {"deploy": "-----BEGIN OPENSSH PRIVATE KEY-----", "gcp.json": '{"private_key": "-----BEGIN PRIVATE KEY'}
    folder = write(tmp_path / "code", dict.fromkeys([*left_out, "train.py", ".env.example"], "") | keys)
    (folder / "outside").symlink_to(write(tmp_path, {"private": "x"}) / "private")
    packed = pack(folder, [folder / "songs"])
    assert names(packed) == [".env.example", "train.py"]
    assert ".env, .ssh/config, deploy, gcp.json" in packed.notes[0] and "outside" in packed.notes[1]


def test_in_git_it_takes_what_is_tracked_or_not_ignored_and_labels_it(tmp_path):
    write(tmp_path, {".gitignore": "out/", "a.py": "", "gone.py": "", "out/model.pt": ""})
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(tmp_path, *words)
    assert (len(pack(tmp_path).commit), pack(tmp_path).is_dirty) == (40, False)
    (write(tmp_path, {"new.py": ""}) / "gone.py").unlink()
    assert (names(pack(tmp_path)), pack(tmp_path).is_dirty) == ([".gitignore", "a.py", "new.py"], True)
    assert names(pack(tmp_path / "out")) == ["model.pt"]


def test_a_folder_that_is_too_large_is_refused_with_its_largest_files(tmp_path):
    os.truncate(write(tmp_path, {"a.py": "", "weights.pt": ""}) / "weights.pt", 40 << 20)
    with pytest.raises(DalSegnoError, match=r"(?s)10,000 of 32 MiB.*40.0 MiB  weights.pt"):
        pack(tmp_path)
