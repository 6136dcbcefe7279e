"""How two runs' code and packages differ. `dalsegno diff` and the API share it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import Match, SequenceMatcher
from itertools import accumulate, islice
from typing import Any, NamedTuple

from ..schemas.checkpoints import Lineage
from ..schemas.code import CodeDifference, FileChange

TRAINER = "(the trainer's source)"


class Side(NamedTuple):
    files: Mapping[str, bytes]
    pins: Sequence[str]  # what its requirements were resolved to
    lineage: Lineage | None  # of its newest checkpoint


@dataclass
class Allowance:
    """What is left for all the files of one comparison."""

    lines: float = math.inf  # to show
    line_length: int | None = None
    file_lines: float = math.inf  # a file with more is not compared
    work: float = math.inf  # in lines looked at. With none left a patch is still right, but longer than it need be


def differing(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {key: (a.get(key), b.get(key)) for key in {**a, **b} if a.get(key) != b.get(key)}


def between(a: Side, b: Side, allowance: Allowance) -> CodeDifference:
    has_installed = bool(a.lineage and b.lineage)
    files = sorted(differing(a.files, b.files).items())
    return CodeDifference(
        packages=differing(_packages(a, has_installed), _packages(b, has_installed)),
        has_installed=has_installed,
        files=[_change(path, before, after, allowance) for path, (before, after) in files],
    )


def as_patch(file: FileChange) -> str:
    if not file.hunks:
        return f"{file.path}: {file.note}"
    before = "/dev/null" if file.change == "added" else f"a/{file.path}"
    after = "/dev/null" if file.change == "removed" else f"b/{file.path}"
    return "\n".join([f"--- {before}", f"+++ {after}", *file.hunks])


def _packages(side: Side, with_installed: bool) -> dict[str, str]:
    installed = {}
    if with_installed and side.lineage:
        installed = side.lineage.versions | {TRAINER: side.lineage.digests.get("trainer", "unknown")[:12]}
    return installed | dict(pin.replace(" @ ", "==", 1).partition("==")[::2] for pin in side.pins)


def _change(path: str, before: bytes | None, after: bytes | None, allowance: Allowance) -> FileChange:
    file = FileChange(path=path, change="added" if before is None else "removed" if after is None else "changed")
    sides = before or b"", after or b""
    if any(b"\0" in side for side in sides):
        file.note = "it is binary"
    elif max(side.count(end) for side in sides for end in (b"\n", b"\r")) > allowance.file_lines:
        file.note = f"it has more than {allowance.file_lines:,} lines, so it is not compared here"
    elif allowance.lines <= 0:
        file.note = "too much differs to show it all"
    else:
        lines = _hunks(sides[0].splitlines(), sides[1].splitlines(), allowance)
        shown = list(islice(lines, None if math.isinf(allowance.lines) else int(allowance.lines)))
        file.hunks = [line[: allowance.line_length] for line in shown]
        allowance.lines -= len(shown)
        if next(lines, None) is not None:
            file.note = "too much differs to show it all"
        elif file.hunks != shown:
            file.note = f"lines are cut at {allowance.line_length:,} characters"
        elif not shown:
            file.note = "only its line endings differ" if file.change == "changed" else "it is empty"
    return file


def _hunks(old: list[bytes], new: list[bytes], allowance: Allowance) -> Iterator[str]:
    """As `difflib.unified_diff`, which cannot be given a matcher."""
    for group in _Matcher(old, new, allowance).get_grouped_opcodes():
        yield f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@"
        for kind, old_from, old_to, new_from, new_to in group:
            removed, added = old[old_from:old_to], new[new_from:new_to]
            for sign, lines in [(" ", removed)] if kind == "equal" else [("-", removed), ("+", added)]:
                yield from (sign + line.decode(errors="replace") for line in lines)


def _span(start: int, stop: int) -> str:
    return str(stop) if stop - start == 1 else f"{start + (stop > start)},{stop - start}"


class _Matcher(SequenceMatcher[bytes]):
    """difflib takes up to cubic time, as on a table of numbers in which every other row has changed."""

    b2j: dict[bytes, list[int]]

    def __init__(self, old: list[bytes], new: list[bytes], allowance: Allowance) -> None:
        super().__init__(None, old, new)
        self._allowance = allowance
        self._work_before = [0, *accumulate(1 + len(self.b2j.get(line, ())) for line in old)]

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        work = self._work_before[-1 if ahi is None else ahi] - self._work_before[alo]
        if work > self._allowance.work:
            return Match(alo, blo, 0)
        self._allowance.work -= work
        return super().find_longest_match(alo, ahi, blo, bhi)
