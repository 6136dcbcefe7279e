import pytest

from dalsegno.errors import DataError
from dalsegno.training.data.entries import manifest_entries
from dalsegno.training.data.files import Files


def rows(tmp_path, name, raw):
    (tmp_path / name).write_bytes(raw.encode() if isinstance(raw, str) else raw)
    entries = manifest_entries(Files(None, tmp_path, 1), str(tmp_path / name), {"audio": ("path", "file_name")})
    return [(entry.files["audio"].uri.removeprefix(f"{tmp_path}/"), entry.fields) for entry in entries]


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("a.csv", 'path,label\nx/é.wav,"a, b"\n'),
        ("a.CSV", "\ufeffMy tracks\r\n\r\n File Name ;LABEL;\r\n x\\é.wav ;a, b;\r\n;;\r\n"),
        ("a.tsv", "label\tpath\na, b\t./x/é.wav".encode("utf-16")),
        ("a.csv", "sep=;\rpath;label\rpath;label\rx/é.wav;a, b\r"),
        ("a.jsonl", '\ufeff\r\n{"Path": "x/\\u00e9.wav", "label": "a, b", "note": null}\r\n\r\n'),
    ],
)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(tmp_path, name, raw):
    assert rows(tmp_path, name, raw) == [("x/é.wav", {"label": "a, b"})]


@pytest.mark.parametrize(
    ("name", "raw", "words"),
    [
        ("a.csv", "track,label\na.wav,x", "needs a column named path or file_name"),
        ("a.csv", "path,label\na.wav,x\nb.wav,rock, live", "line 3: more cells than columns"),
        ("a.csv", 'path,label\na.wav,"x\nb.wav,y', "line 2: unexpected end of data"),
        ("a.csv", "path,Path\na,b", "two columns are named 'path'"),
        ("a.csv", "path\n", "has no rows"),
        ("a.jsonl", '{"path": "a"}\n\n{"path": ', "line 3: not valid JSON"),
        ("a.jsonl", '{"path": 3}', "line 1: path should be a path"),
    ],
)
def test_what_cannot_be_read_is_named_by_its_line(tmp_path, name, raw, words):
    with pytest.raises(DataError, match=words):
        rows(tmp_path, name, raw)
