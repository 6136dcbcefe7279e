import pytest

from dalsegno import DalSegnoError, documents

TEXT = "name: Dvořák\noptimizer:\n  lr: 1e-4\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "run.yaml").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    assert documents.read(tmp_path / "run.yaml") == {"name": "Dvořák", "optimizer": {"lr": 1e-4}}


def test_words_and_dates_stay_text():
    assert documents.parse("a: no\nb: 2026-01-05\nc: 1:30", "x") == {"a": "no", "b": "2026-01-05", "c": "1:30"}


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (b"a: 1\na: 2", 'line 2: found duplicate key "a"'),
        (b'{"a": 1, "a": 2}', "duplicate key 'a'"),
        (TEXT.encode("cp1250"), "line 1: this is not UTF-8"),
        (b"a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        (b"[" * 5000, "deep"),
        (b"a: &a [*a]", "deep"),
        (
            b"a0: &a0 [1]\n" + b"".join(b"a%d: &a%d [%s]\n" % (n + 1, n + 1, b"*a%d," % n * 9) for n in range(9)),
            "100,000",
        ),
        (
            b"a0: &a0 {k: 1}\n"
            + b"".join(b"a%d: &a%d {<<: [%s]}\n" % (n + 1, n + 1, b"*a%d," % n * 9) for n in range(12)),
            "100,000",
        ),
        (b"a: &a " + b"x" * 20_000 + b"\nb: [" + b"*a," * 1000 + b"]", "16 MiB"),
        (b"a:\n\tb: 1", "line 2 is indented with a tab"),
        ("a:\u00a01\nb: 2".encode(), "line 1 has a no-break space"),
        (b"a: 0x" + b"f" * 5000, "a: this number is too large"),
    ],
    ids=[
        "repeat",
        "repeat in JSON",
        "code page",
        "tag",
        "depth",
        "cycle",
        "aliases",
        "merges",
        "long alias",
        "tab",
        "no-break space",
        "number",
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, raw, words):
    (tmp_path / "run.yaml").write_bytes(raw)
    with pytest.raises(DalSegnoError, match=words):
        documents.read(tmp_path / "run.yaml")


def test_assignments_reach_into_sections_and_lists():
    document = {"tags": ["a", "b"], "seed": 1}
    documents.assign(
        document, ["optimizer.lr=1e-4", "tags.1=no", "name=[red] a: b", "project=take #2", "x=", "y=[1, 2]"]
    )
    assert document == {
        "tags": ["a", "no"],
        "seed": 1,
        "optimizer": {"lr": 1e-4},
        "name": "[red] a: b",
        "project": "take #2",
        "x": None,
        "y": [1, 2],
    }
    for mistake in ("seed.x=1", "tags.5=c", "seed"):
        with pytest.raises(DalSegnoError, match=mistake.partition("=")[0]):
            documents.assign(document, [mistake])


def test_a_scripts_arguments_and_variables_keep_their_spelling():
    spec = documents.parse("script: {params: {lr: &lr 1e-3}, args: [010, 1.10, *lr]}\nenv: {A: false}", "x")
    documents.assign(spec, ["env.B=1.10", "script.params.steps=1_000"])
    assert spec["script"] == {"params": {"lr": 0.001, "steps": 1000}, "args": ["010", "1.10", "1e-3"]}
    assert spec["env"] == {"A": "false", "B": "1.10"}
    assert documents.alternatives("script.args=[1.10],[007]") == ("script.args", [["1.10"], ["007"]])
