import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from dalsegno.storage.store import StoreUnavailable, open_store
from dalsegno.training.data.block_cache import BlockCache, RemoteFile


def test_throttling_is_retried_as_often_as_the_user_says_unless_the_caller_is_impatient(faulty_s3, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "7")
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    faulty_s3.fault = lambda *_: (503, "SlowDown")
    for options, tries in (({}, 7), ({"patient": False}, 2)):
        faulty_s3.requests.clear()
        with pytest.raises(StoreUnavailable, match="SlowDown"):
            open_store("s3://bucket", **options).read("a")
        assert len(faulty_s3.requests) == tries


def test_a_burst_of_threads_shares_one_client(faulty_s3, monkeypatch):
    made, make = [], boto3.Session.client
    monkeypatch.setattr(boto3.Session, "client", lambda *given, **named: made.append(1) or make(*given, **named))
    with ThreadPoolExecutor(8) as threads:
        assert not any(threads.map(open_store("s3://bucket").exists, "abcdefgh"))
    assert len(made) == 1


def test_a_key_that_cannot_be_deleted_is_named_and_the_others_go(faulty_s3):
    faulty_s3.objects = {f"run/{name}": b"x" for name in "abc"}
    faulty_s3.fault = lambda method, path: (403, "AccessDenied") if path.endswith("run/a") else None
    with pytest.raises(OSError, match="s3://bucket/run/a"):
        open_store("s3://bucket").delete("run")
    assert list(faulty_s3.objects) == ["run/a"]


def test_deleting_needs_no_right_to_list_unfinished_uploads(faulty_s3):
    faulty_s3.objects = {"run/a": b"x"}
    faulty_s3.fault = lambda method, path: (403, "AccessDenied") if "uploads" in path else None
    open_store("s3://bucket").delete("run")
    assert not faulty_s3.objects


def test_a_file_that_cannot_be_deleted_is_named_and_the_others_go(tmp_path, monkeypatch):
    store, unlink, locked = open_store(str(tmp_path)), os.unlink, []
    for name in "abc":
        store.write(f"run/{name}", b"x")

    def refuse_the_first(path, **options):  # root is bound by no mode
        locked.append(path)
        if path == locked[0]:
            raise PermissionError(1, "Operation not permitted")
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError) as raised:
        patch.setattr(os, "unlink", refuse_the_first)
        store.delete("run")
    assert [one.key for one in store.list()] == [f"run/{locked[0]}"]
    assert f"run/{locked[0]}" in str(raised.value)


def test_a_rank_reads_on_with_keys_that_were_rotated(faulty_s3, tmp_path):
    faulty_s3.objects = {"a": b"sound"}
    assert open_store("s3://bucket").exists("a")
    faulty_s3.key = "second"
    faulty_s3.hand_out_key()
    assert RemoteFile(BlockCache(tmp_path, 1 << 20), "s3://bucket/a", 5, "e").readall() == b"sound"


def test_a_process_can_exit_while_an_upload_hangs(faulty_s3):
    script = """
import sys, threading
from dalsegno.storage.store import open_store
threading.Thread(target=open_store("s3://bucket").write, args=("a", b"x"), daemon=True).start()
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, cwd="/") as process:
        try:
            faulty_s3.fault = lambda *_: process.stdin.close() or (faulty_s3.closed.wait() and None)
            assert process.wait(20) == 0
        finally:
            process.kill()
