import difflib

from hypothesis import given
from hypothesis import strategies as st

from dalsegno.code.differences import TRAINER, Allowance, Side, as_patch, between
from dalsegno.schemas import Lineage

LINES = st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=40)


def changes(before, after, **allowance):
    return between(Side(before, [], None), Side(after, [], None), Allowance(**allowance)).files


def text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


@given(LINES, LINES)
def test_a_patch_is_the_standard_librarys(old, new):
    patches = [as_patch(file) for file in changes({"f": text(old)}, {"f": text(new)})]
    assert "".join(patches) == "\n".join(difflib.unified_diff(old, new, "a/f", "b/f", lineterm=""))


def test_out_of_work_a_patch_is_longer_and_still_right():
    old = [str(row) for row in range(300)]
    new = [row if index % 2 else f"{row}!" for index, row in enumerate(old)]
    [fine], [coarse] = (changes({"f": text(old)}, {"f": text(new)}, work=work) for work in (10**6, 1000))
    assert len(fine.hunks) == 451 < len(coarse.hunks)
    for signs, side in ((" -", old), (" +", new)):
        assert [line[1:] for line in coarse.hunks if line[0] in signs] == side


def test_what_is_not_shown_says_why():
    before = {"1": b"\0", "2": b"a\r\n", "4": b"\r" * 11}
    after = {"1": b"\0\0", "2": b"a\n", "3": b"", "5": b"x" * 99, "6": b"y\n" * 9, "7": b"z"}
    files = changes(before, after, lines=5, line_length=20, file_lines=10)
    assert [(file.change, len(file.hunks), file.note) for file in files] == [
        ("changed", 0, "it is binary"),
        ("changed", 0, "only its line endings differ"),
        ("added", 0, "it is empty"),
        ("removed", 0, "it has more than 10 lines, so it is not compared here"),
        ("added", 2, "lines are cut at 20 characters"),
        ("added", 3, "too much differs to show it all"),
        ("added", 0, "too much differs to show it all"),
    ]
    assert as_patch(files[4]) == f"--- /dev/null\n+++ b/5\n@@ -0,0 +1 @@\n+{'x' * 19}"


def test_installed_packages_count_only_if_both_runs_have_recorded_them():
    def side(version):
        about = {"run_id": None, "parent": None, "data_fingerprint": ""}
        return Side({}, [], Lineage(**about, versions={"torch": version}, digests={"trainer": version}))

    assert between(side("1"), side("2"), Allowance()).packages == {"torch": ("1", "2"), TRAINER: ("1", "2")}
    assert between(side("1"), Side({}, [], None), Allowance()).packages == {}
