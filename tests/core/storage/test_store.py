import pytest

from dalsegno import DalSegnoError
from dalsegno.storage.locations import within
from dalsegno.storage.store import open_store


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def store(request, tmp_path):
    return open_store(request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "store"))


def test_objects_are_written_listed_read_and_deleted_by_folder(store, tmp_path):
    large = bytes(range(256)) * 40_000  # enough for a multipart upload
    for key, content in {"run/a b/é.bin": large, "run/empty": b"", "run-2/c": b"c"}.items():
        store.write(key, content)
    assert {(one.key, one.size) for one in store.list("run")} == {("run/a b/é.bin", len(large)), ("run/empty", 0)}
    store.download("run/a b/é.bin", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == store.read("run/a b/é.bin") == large
    assert b"".join(store.stream("run/a b/é.bin", 3_000_001)) == large[3_000_001:]
    assert store.read("run/empty") == b""
    store.delete("run")
    assert [one.key for one in store.list()] == ["run-2/c"]
    assert not store.exists("run-2")
    with pytest.raises(FileNotFoundError):
        store.download("run/empty", tmp_path / "absent")
    with pytest.raises(DalSegnoError, match="leads out of"):
        store.read("../other")


@pytest.mark.slow
def test_deleting_a_folder_on_s3_also_ends_its_unfinished_uploads(s3, seaweedfs):
    prefix = s3.split("/", 3)[3]
    seaweedfs.client.create_multipart_upload(Bucket=seaweedfs.bucket, Key=f"{prefix}/run/shard")
    assert seaweedfs.client.list_multipart_uploads(Bucket=seaweedfs.bucket, Prefix=prefix)["Uploads"]
    open_store(s3).delete("run")
    assert not seaweedfs.client.list_multipart_uploads(Bucket=seaweedfs.bucket, Prefix=prefix).get("Uploads")


def test_a_location_cannot_leave_its_root_by_dots_or_links(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root" / "link").symlink_to(tmp_path)
    roots = [str(tmp_path / "root"), "s3://bucket/data"]
    assert all(within(place, roots) for place in (f"{tmp_path}/root", f"{tmp_path}/root/a", "s3://bucket/data/a"))
    for place in ("root/../x", "root/link/x", "rooted"):
        assert not within(f"{tmp_path}/{place}", roots)
    assert not any(within(place, roots) for place in ("s3://bucket/data/../x", "s3://bucket/database"))
