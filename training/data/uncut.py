"""Notices rows that are segments of a recording by columns which we do not read, and would each get too much of it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from dalsegno.errors import DataError

from .entries import Entry
from .segments import SPAN

_ADVICE = "name the columns start and end, or offset and duration, and give them in seconds"
_TIME = re.compile(r"\d[\d.,:]*")
_COUNTING = re.compile(r"(.*_)?(id|idx|index|number|no)")


class _Row(NamedTuple):
    where: str
    transcript: Any
    times: dict[str, Any]  # unused cells that could be


class Uncut:
    """For one table. `transcript` names the cell that says all that is heard, if the method has one."""

    def __init__(self, entries: Iterable[Entry], transcript: str) -> None:
        self._transcript = transcript
        self._rows = Counter(entry.group for entry in (entries if transcript else ()))
        self._starts: dict[tuple[str, str], Any] = {}
        self._open_ended: dict[tuple[str, str], list[_Row]] = defaultdict(list)

    def see(self, entry: Entry, taken: dict[str, Any]) -> None:
        """`entry` has only its unused cells left. Raises DataError if their names give them away."""
        start, end = taken.get(SPAN, (None, None))
        for column in filter(_is_like_a_start, () if SPAN in taken else entry.fields):
            cell = entry.fields[column]
            if str(cell)[:1].isdigit() and self._starts.setdefault((entry.group, column), cell) != cell:
                raise DataError(f"{entry.where}: {column} seems to cut '{entry.group}' into segments; {_ADVICE}")
        if self._rows[entry.group] > 1 and (start is None or end is None):
            times = {name: cell for name, cell in entry.fields.items() if _could_be_a_time(name, cell)}
            side = "from the start" if start is None else "to the end"
            self._open_ended[entry.group, side].append(_Row(entry.where, taken.get(self._transcript), times))

    def doubts(self) -> Iterator[str]:
        """About different transcripts of one stretch. Raises DataError if that is the rule, and they have times."""
        clashes = {key: rows for key, rows in self._open_ended.items() if _differ(row.transcript for row in rows)}
        if not clashes:
            return
        (recording, side), rows = next(iter(clashes.items()))
        count = sum(map(len, clashes.values()))
        said = f"{rows[1].where}: {count:,} rows take a recording {side} as others do, with another {self._transcript}"
        # A missing start differs from row to row, whereas a missing length need not.
        columns = [name for name in rows[0].times if side == "to the end" or _differ(r.times.get(name) for r in rows)]
        if columns and 2 * count > self._rows.total():
            raise DataError(f"{said}; if {' or '.join(columns)} cuts '{recording}' into segments, {_ADVICE}")
        yield f"{said}, as of '{recording}'; if they are segments, {_ADVICE}"


@lru_cache(1024)
def _is_like_a_start(column: str) -> bool:
    return bool(re.search(r"(^|_)(start|begin|offset|onset|from)(time|sec|ms)?(_|$)", column))


def _could_be_a_time(column: str, cell: Any) -> bool:
    return bool(_TIME.fullmatch(str(cell))) and not _COUNTING.fullmatch(column)


def _differ(cells: Iterable[Any]) -> bool:
    return len(set(map(str, cells))) > 1
