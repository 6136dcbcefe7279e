import numpy as np
import pytest

from dalsegno.errors import DataError
from dalsegno.storage.store import S3Store, StoreUnavailable, open_store
from dalsegno.training.data import block_cache
from dalsegno.training.data.files import Files
from dalsegno.training.media.audio import open_audio, write_audio


def test_listing_takes_any_letter_case_and_leaves_strays(tmp_path):
    for name in ("b/My Song.WAV", "a.wav", "._a.wav", ".trash/c.wav", "__MACOSX/d.wav", "cover.jpg"):
        open_store(str(tmp_path)).write(name, b"x")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert [name for name, _ in Files(None, tmp_path, 1).below(str(tmp_path), [".wav"])] == ["a.wav", "b/My Song.WAV"]


def test_a_link_out_of_the_data_roots_is_refused(tmp_path):
    open_store(str(tmp_path)).write("secret.wav", b"x")
    (tmp_path / "root").mkdir()
    (tmp_path / "root" / "a.wav").symlink_to(tmp_path / "secret.wav")
    with pytest.raises(DataError, match=r"a\.wav' is outside the data roots"):
        list(Files([str(tmp_path / "root")], tmp_path, 1).below(str(tmp_path / "root")))


@pytest.mark.slow
def test_two_versions_of_an_object_are_never_mixed(s3, tmp_path):
    store, files = open_store(s3), Files(None, tmp_path, 1e-3)
    store.write("a", b"o" * 100_000)
    with pytest.raises(DataError, match="/a' has changed"), files.open(files.stat(f"{s3}/a")) as stream:
        assert stream.read(3) == b"ooo"
        store.write("a", b"n" * 100_000)
        stream.read()
    assert files.read(files.stat(f"{s3}/a")) == b"n" * 100_000


@pytest.mark.slow
def test_many_objects_are_looked_up_by_one_listing(s3, tmp_path):
    store, files, names = open_store(s3), Files(None, tmp_path, 1), [f"{n % 2}/{n}.wav" for n in range(40)]
    for name in (*names, "other.wav"):
        store.write(name, name.encode())
    uris = [f"{s3}/{name}" for name in names]
    assert files.listed([*uris, f"{s3}/absent.wav"]) == {uri: files.stat(uri) for uri in uris}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from within the decoder
def test_a_short_outage_is_waited_out_and_a_long_one_is_not_blamed_on_the_file(s3, tmp_path, monkeypatch):
    write_audio(tmp_path / "a.wav", np.full(8000, 0.5), 8000)
    open_store(s3).upload(tmp_path / "a.wav", "a.wav")
    faults, read_range = [], S3Store.read_range

    def faulty(*arguments):
        if faults:
            raise faults.pop()
        return read_range(*arguments)

    def read(cache, failures):
        files, faults[:] = Files(None, tmp_path / cache, 1), [StoreUnavailable("down")] * failures
        with files.open(files.stat(f"{s3}/a.wav")) as stream, open_audio(stream) as audio:
            return audio.read(8000)

    monkeypatch.setattr(S3Store, "read_range", faulty)
    assert read("a", failures=2).tolist() == [0.5] * 8000
    monkeypatch.setattr(block_cache, "PATIENCE", 0.01)
    with pytest.raises(StoreUnavailable):
        read("b", failures=3)
