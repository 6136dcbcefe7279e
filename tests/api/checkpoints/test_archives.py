import random

import pytest

from dalsegno.api.checkpoints import checkpoints
from dalsegno.api.checkpoints.archives import Archive
from dalsegno.api.db.tables import now
from dalsegno.api.errors import Conflict
from dalsegno.storage.store import open_store
from dalsegno.worker.attempt import publishing
from support.api import Api
from support.archives import publish, unpacked

CONTENTS = {
    "tensors": random.Random(0).randbytes(3_000_001),
    "assets/codec": bytes(512),
    "assets/lora_base/0": b"base",
    f"assets/{'é' * 120}": b"",
}


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def api(request, tmp_path):
    api = Api(tmp_path, "", store_url=request.getfixturevalue("s3") if request.param == "s3" else "")
    yield api
    api.service.database.engine.dispose()


def test_an_archive_has_what_lies_outside_the_uri_and_never_passes_off_a_damaged_file(api, node, tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "SHARED_FROM", 100)
    for path, content in CONTENTS.items():
        open_store(str(tmp_path / "saved")).write(path, content)
    ref, store = publish(api, node, tmp_path / "saved", tmp_path), api.service.store
    folder = open_store(str(unpacked(api, ref, tmp_path / "out")))
    assert {one.key: folder.read(one.key) for one in folder.list()} == CONTENTS
    assert not open_store(api.get(f"/checkpoints/{ref}")["uri"]).exists("assets/codec")

    with api.service.database.reading() as session:
        files = checkpoints.files(checkpoints.find(session, ref))
    base = next(file for file in files if "lora_base" in file.path)
    store.write(base.key, b"BASE")
    with pytest.raises(Conflict, match="no longer the 'assets/lora_base/0'"):
        list(Archive(store, files, "model", now()).pieces())
    with pytest.raises(Conflict, match="lead out"):
        Archive(store, [base.model_copy(update={"path": "../base"})], "model", now())
    store.write(base.key, b"cut")
    api.get(f"/checkpoints/{ref}/archive", 409)
    store.delete_object(base.key)
    assert "missing from the store" in api.get(f"/checkpoints/{ref}/archive", 404)["detail"]
