"""Reading users' code through the API, and its difference between two runs."""

import pytest

from dalsegno.api.code import contents, uploads
from dalsegno.code.archives import store_key
from support.uploads import may_run_code, packed, script, upload


@pytest.fixture(autouse=True)
def coder(api):
    may_run_code(api)


def test_files_are_listed_and_read_as_text_up_to_a_bound(api):
    files = {
        "train.py": "raise SystemExit('never imported')\n",
        "notes/größe & #1.txt": b"\xef\xbb\xbfone\r\ncaf\xe9\r\n",
        "weights.bin": b"\0\1",
        "wide.txt": "x" * (contents.SHOWN_BYTES + 1),
        "long.txt": "\n" * (contents.SHOWN_LINES + 1),
        "not-utf8-\udce9": "",
    }
    path = f"/code/{upload(api, packed(files))}"
    listed = api.get(f"{path}/files")["items"]
    shown = {file["path"]: api.call("GET", f"{path}/text", params={"path": file["path"]}) for file in listed}
    assert {name: (file["text"], file["is_cut"]) for name, file in shown.items()} == {
        "train.py": (files["train.py"], False),
        "notes/größe & #1.txt": ("one\r\ncaf\ufffd\r\n", False),
        "weights.bin": (None, False),
        "wide.txt": (files["wide.txt"][:-1], True),
        "long.txt": (files["long.txt"][:-1], True),
        "not-utf8-?": ("", False),
    }
    assert "has no file 'absent.py'" in api.call("GET", f"{path}/text", 404, params={"path": "absent.py"})["detail"]
    api.service.store.delete_object(store_key(path.removeprefix("/code/")))
    assert "missing from the store" in api.get(f"{path}/files", 404)["detail"]


def test_two_runs_differ_in_their_files_and_packages(api):
    runs = []
    for text, pins in (("a = 1\n", ["tone==1.0", "same==1"]), ("a = 2\n", ["tone @ file:///tone", "same==1"])):
        digest = upload(api, packed({"train.py": text, "same.py": "b\n"}))
        with api.service.database.deciding() as session:
            uploads.find(session, digest).packages = pins
        runs.append(api.call("POST", "/runs", 201, json=script(digest))["id"])
    difference = api.get("/code/difference", a=runs[0], b=runs[1])
    assert difference["packages"] == {"tone": ["1.0", "file:///tone"]}
    assert [(file["path"], file["hunks"]) for file in difference["files"]] == [
        ("train.py", ["@@ -1 +1 @@", "-a = 1", "+a = 2"])
    ]
    from_none = api.get("/code/difference", a=api.submit(), b=runs[0])
    assert [file["change"] for file in from_none["files"]] == ["added", "added"]
    assert api.get("/code/difference", a=runs[0], b=runs[0]) == {"packages": {}, "has_installed": False, "files": []}
    api.get("/code/difference", 404, a=runs[0], b="absent")
