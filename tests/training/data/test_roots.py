"""No path that a data file gives leads out of the data roots."""

import json
import shutil
import tarfile

import numpy as np
import pytest

from dalsegno.documents import merge
from dalsegno.errors import DataError
from support.audio_diffusion import SMALL, write_rows, write_sound
from support.data_jobs import batches, open_feed
from support.recordings import SMALLEST, hma_folder, mixture_file, video_folder

SSL = {"method": "audio_ssl"}


@pytest.fixture
def root(tmp_path, monkeypatch):
    """It holds `a.wav`, and `link`, which leads to the folder `outside` beside it."""
    monkeypatch.setattr("dalsegno.training.methods.audio_ssl.data.STATISTICS_CLIPS", 4)
    for name in ("root", "outside"):
        (tmp_path / name).mkdir()
        write_sound(tmp_path / name / "a.wav")
    (tmp_path / "root" / "link").symlink_to(tmp_path / "outside")
    return tmp_path / "root"


def opened(spec, source, root):
    data = dict.fromkeys(("train", "validation"), str(source)) | {"max_skipped_share": 0.9}
    return open_feed(merge(spec, {"data": data}), root.parent / "node", data_roots=[str(root)])


def maps(root, out, **description):
    np.zeros((2, 8, 8), np.float16).tofile(root / "a.bin")
    shutil.copy(root / "a.bin", root.parent / "outside")
    write_rows(root.parent / "outside" / "rows.jsonl", [{}, {}])
    latents = {"path": "a.bin" if description else f"{out}/a.bin", "dtype": "float16", "shape": [2, 8, 8]}
    (root / "maps.json").write_text(json.dumps({"latents": latents, "pairs": False, **description}))
    return SMALL, root / "maps.json"


def ljspeech(root, out):
    (root / "metadata.csv").write_text(f"{out}/a.wav|one\n")
    return {"method": "tts"}, root / "metadata.csv"


def mixture(root, out):
    hma_folder(root.parent / "outside" / "arm")
    return SMALLEST, mixture_file(root, json.dumps([out.replace("\\", "/") + "/arm"]))


def manifest(spec, row):
    return lambda root, out: (spec, write_rows(root / "list.jsonl", [row(out)]))


NAMING = {
    "audio_ssl": manifest(SSL, lambda out: {"path": f"{out}/a.wav"}),
    "composer": manifest({"method": "composer"}, lambda out: {"path": f"{out}/a.wav"}),
    "tts": manifest({"method": "tts"}, lambda out: {"audio": f"{out}/a.wav", "text": "a"}),
    "ljspeech": ljspeech,
    "context": manifest(SMALL, lambda out: {"audio": "a.wav", "context": f"{out}/a.wav"}),
    "codes": manifest(SMALL, lambda out: {"audio": "a.wav", "semantic": f"{out}/absent.npy"}),
    "memory map": maps,
    "rows": lambda root, out: maps(root, out, rows=f"{out}/rows.jsonl"),
    "mixture": mixture,
}


@pytest.mark.parametrize("way", ["../outside", "x\\..\\..\\outside", "link", "{}/outside"])
@pytest.mark.parametrize("what", NAMING)
def test_a_path_in_a_file_cannot_leave_the_roots(what, way, root):
    with pytest.raises(DataError, match="is outside the data roots"):
        opened(*NAMING[what](root, way.format(root.parent)), root)


@pytest.mark.parametrize(
    ("write", "name"),
    [(hma_folder, "video.bin"), (hma_folder, "metadata.json"), (hma_folder, "actions"), (video_folder, "0.npy")],
)
def test_no_file_of_an_episode_can_be_a_link_out_of_the_roots(write, name, root):
    write(root / "arm")
    (root / "arm" / name).rename(moved := root.parent / "outside" / name)
    (root / "arm" / name).symlink_to(moved)
    with pytest.raises(DataError, match="is outside the data roots"):
        opened(SMALLEST, root / "arm", root)


def test_a_file_that_becomes_a_link_after_it_was_indexed_is_refused(root):
    feed, _, _ = opened(SSL, write_rows(root / "list.jsonl", [{"path": "a.wav"}]), root)
    (root / "a.wav").unlink()
    (root / "a.wav").symlink_to(root.parent / "outside" / "a.wav")
    with pytest.raises(DataError, match="is outside the data roots"):
        batches(feed, 1)


def test_a_shards_members_are_never_written_and_its_links_never_followed(root):
    with tarfile.open(root / "a.tar", "w") as shard:
        shard.add(root / "a.wav", "../outside/b.wav")
        for name, kind in (("soft.wav", tarfile.SYMTYPE), ("hard.wav", tarfile.LNKTYPE)):
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, str(root.parent / "outside" / "a.wav")
            shard.addfile(member)
    _, _, corpus = opened(SSL, root / "a.tar", root)
    assert [example.part for example in corpus.train[0].examples] == ["../outside/b"]
    assert {what for what, why in corpus.skipped if "it is a link" in why} == {"a.tar#soft", "a.tar#hard"}
    assert not (root.parent / "outside" / "b.wav").exists()
