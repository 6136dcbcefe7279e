"""Shards, memory maps and prepared arrays on S3, through a cache that holds a tenth of them."""

import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch

from dalsegno.documents import merge
from dalsegno.storage.store import S3Store, open_store
from dalsegno.training.data.block_cache import BlockCache
from support.audio_diffusion import CHANNELS, SMALL
from support.data_jobs import assignment, batches, do, open_feed
from support.recordings import SMALLEST, hma_folder

BOUND = 1 << 20


def on_disk(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.glob("*/*"))


def shards(folder):
    rng = np.random.default_rng(0)
    for number in range(2):
        with tarfile.open(folder / f"{number}.tar", "w") as shard:
            for key in range(3):
                soundfile.write(sound := io.BytesIO(), rng.uniform(-0.5, 0.5, 960_000), 16_000, format="WAV")
                member = tarfile.TarInfo(f"{key}.wav")
                member.size = sound.tell()
                shard.addfile(member, io.BytesIO(sound.getvalue()))
    return "{0..1}.tar", {"method": "audio_ssl", "train": {"micro_batch_size": 4}}


def memory_map(folder):
    shape = [28, CHANNELS, 25_000]
    np.random.default_rng(0).normal(size=shape).astype(np.float16).tofile(folder / "latents.bin")
    latents = {"path": "latents.bin", "dtype": "float16", "shape": shape, "axes": ["rows", "channels", "time"]}
    (folder / "maps.json").write_text(json.dumps({"latents": latents | {"scale": 1}, "pairs": False}))
    return "maps.json", merge(SMALL, {"model": {"context_frames": 0}})


def hma(folder):
    hma_folder(folder / "arm", lengths=[350] * 16, shape=(16, 16, 4))
    return "arm", merge(SMALLEST, {"train": {"micro_batch_size": 8}})


@pytest.fixture
def fetched(monkeypatch):
    """The size of each ranged read."""
    sizes, read_range = [], S3Store.read_range
    monkeypatch.setattr(S3Store, "read_range", lambda *given: sizes.append(len(given[2])) or read_range(*given))
    return sizes


@pytest.mark.slow
@pytest.mark.parametrize("write", [shards, memory_map, hma])
def test_a_corpus_on_s3_trains_as_on_disk_through_a_cache_of_a_tenth_its_size(
    write, s3, fetched, tmp_path, monkeypatch
):
    monkeypatch.setattr("dalsegno.training.methods.audio_ssl.data.STATISTICS_CLIPS", 4)
    (local := tmp_path / "corpus").mkdir()
    name, spec = write(local)
    stored = list(open_store(str(local)).list())
    for one in stored:
        open_store(s3).upload(local / one.key, one.key)
    assert sum(one.size for one in stored) > 10 * BOUND and max(one.size for one in stored) > BOUND

    near, _, _ = open_feed(merge(spec, {"data": {"train": f"{local}/{name}"}}), tmp_path / "near")
    far, _, _ = open_feed(merge(spec, {"data": {"train": f"{s3}/{name}"}}), tmp_path / "far", cache_gb=BOUND / 1e9)
    fetched.clear()
    for step in range(1, 5):
        torch.testing.assert_close(batches(far, step), batches(near, step), rtol=0, atol=0)
        assert on_disk(tmp_path / "far" / "cache" / "blocks") <= BOUND
    crops = 4 * len(near.list_step(1, decoded=False))
    assert sum(fetched) > BOUND  # so the cache has been full
    assert sum(fetched) / crops < 100_000


@pytest.mark.slow
def test_prepared_arrays_are_fetched_only_as_they_are_needed(s3, fetched, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(4):
        soundfile.write(tmp_path / "in" / f"{number}.wav", np.random.default_rng(number).random(800_000), 8000)
    spec = merge(SMALL, {"data": {"train": str(tmp_path / "in")}, "model": {"codec": {"scale": 1}}})
    do(assignment("preparation", spec, tmp_path / "ahead", store_url=s3), tmp_path / "ahead")
    feed, _, _ = open_feed(spec, tmp_path / "run", store_url=s3, cache_gb=BOUND / 1e9)
    assert not fetched
    batches(feed, 1)
    assert 0 < sum(fetched) < sum(one.size for one in open_store(s3).list()) / 3


def test_the_bound_holds_at_every_moment_for_several_users_and_what_is_in_use_stays(tmp_path):
    def use(name):
        cache = BlockCache(tmp_path, BOUND)
        for number in range(400):
            cache.put(f"{name}{number}", bytes(cache.block - number % 2 * 5000))
            assert cache.get("in use", 1, 2) == b"bc"

    def size(path):
        try:
            return path.stat().st_size
        except FileNotFoundError:
            return 0

    BlockCache(tmp_path, BOUND).put("in use", b"abc")
    with ThreadPoolExecutor(3) as threads:
        users = [threads.submit(use, name) for name in "abc"]
        while not all(user.done() for user in users):
            assert sum(map(size, list(tmp_path.glob("*/*")))) <= BOUND
        for user in users:
            user.result()
    assert BOUND / 2 < on_disk(tmp_path) <= BOUND
