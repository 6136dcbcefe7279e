import pytest

from dalsegno.errors import DataError
from dalsegno.store import open_store
from dalsegno.training.data.files import Files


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
def test_the_cache_of_s3_data_stays_in_its_bound_and_notices_a_change(s3, tmp_path):
    store, files = open_store(s3), Files(None, tmp_path, 5000e-9)
    for number in range(30):
        store.write(f"{number}.wav", bytes([number]) * 1000)
    for name, file in [*files.below(s3)] * 2:
        assert files.local(file).read_bytes() == store.read(name)
        assert sum(path.stat().st_size for path in tmp_path.rglob("*.wav")) <= 5000
    store.write("9.wav", b"new")
    assert files.local(files.stat(f"{s3}/9.wav")).read_bytes() == b"new"
