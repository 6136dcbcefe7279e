"""An episode's actions, from an .npy or a table: one row for each recorded frame."""

from __future__ import annotations

import csv
import re
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from dalsegno.errors import DataError

from ...data.arrays import read_npy
from ...data.tables import column_name, read_text

ACTION_SUFFIXES = (".npy", ".csv", ".tsv")
BOOKKEEPING = {"", "index", "frame", "frame_index", "step", "t", "time", "timestamp"}  # columns that are no actions
_COMMENT = re.compile(r"sep=.$|#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #N/A or #DIV/0!
_TITLE_OR_COMMAS = "; if that is a title, put a header under it, and if these are decimal commas, write points"
_SWITCHES = {"true": 1.0, "false": 0.0}


class Actions(NamedTuple):
    values: np.ndarray  # [rows, width] float32
    columns: list[str] | None  # if the file names them
    gap: int | None = None  # the first line between two rows that holds no action


def read_actions(source: Path | IO[bytes], name: str) -> Actions:
    """`name` is what messages call the file."""
    try:
        raw = source.read_bytes() if isinstance(source, Path) else source.read()
    except OSError as error:
        raise DataError(f"cannot read '{name}': {error.strerror}") from None
    actions = Actions(_read_array(raw, name), None) if name.lower().endswith(".npy") else _read_table(raw, name)
    return actions._replace(values=checked_actions(actions.values, name))


def checked_actions(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind not in "fiub" or values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise DataError(
            f"{name}: expected numbers of the shape [rows, width], not {values.dtype} of {list(values.shape)}"
        )
    with np.errstate(over="ignore"):
        values = (values if values.ndim == 2 else values[:, None]).astype(np.float32)
    if len(broken := np.flatnonzero(~np.isfinite(values).all(1))):
        raise DataError(f"{name}: the action of frame {broken[0]} is not finite")
    return values


def _read_array(raw: bytes, name: str) -> np.ndarray:
    try:
        return read_npy(raw)
    except ValueError as error:
        raise DataError(f"{name}: {error}") from None


def _read_table(raw: bytes, name: str) -> Actions:
    """Numbers under an optional header, which may itself lie under a title."""
    lines = list(enumerate(read_text(raw, name).split("\n"), 1))
    lines = [(number, line) for number, line in lines if line.strip(' \t,;|"') and not _COMMENT.match(line)]
    mark = _delimiter([line for _, line in lines])
    rows = [(number, _cells(line, mark)) for number, line in lines]
    header_at = _find_header([cells for _, cells in rows], name)
    header = None if header_at is None else [column_name(cell) for cell in rows[header_at][1]]
    if header_at is not None and header:
        if "" in header[1:]:
            raise DataError(f"{name}, line {rows[header_at][0]}: column {header.index('', 1) + 1} has no name")
        rows = [row for row in rows[header_at:] if [column_name(cell) for cell in row[1]] != header]
    width = len(header or rows[0][1])
    kept = [at for at in range(width) if not header or header[at] not in BOOKKEEPING]

    values = []
    for number, cells in rows:
        if len(cells) != width:
            advice = _TITLE_OR_COMMAS if width == 1 else ""
            raise DataError(
                f"{name}, line {number}: {len(cells)} cells, and the table's first line has {width}{advice}"
            )
        values.append([_number(cells[at]) for at in kept])
        if None in values[-1]:
            at = kept[values[-1].index(None)]
            advice = f"; correct it, or remove the column '{header[at]}' if it is no action" if header else ""
            raise DataError(f"{name}, line {number}: {cells[at]!r:.40} is not a number{advice}")
    gap = next((above + 1 for (above, _), (below, _) in pairwise(rows) if below > above + 1), None)
    return Actions(np.array(values), header and [header[at] for at in kept], gap)


def _delimiter(lines: list[str]) -> str:
    """Going by the last line, since a title may come first. Commas come late: they may be decimal ones."""
    last = lines[-1].strip() if lines else ""
    return next((mark for mark in ";\t|, " if mark in last), ",")


def _cells(line: str, mark: str) -> list[str]:
    cells = line.split() if mark == " " else next(csv.reader([line], delimiter=mark, skipinitialspace=True))
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def _find_header(rows: list[list[str]], name: str) -> int | None:
    """Of the rows above the numbers, the first that is as wide as they are; narrower ones are a title."""
    if rows and rows[0] == ["", *map(str, range(len(rows[0]) - 1))]:  # pandas' names for columns that have none
        return 0
    first = next((at for at, cells in enumerate(rows) if any(_number(cell) is not None for cell in cells)), None)
    if first is None:
        raise DataError(f"{name}: found no row of numbers")
    return next((at for at in range(first) if len(rows[at]) == len(rows[first])), first - 1) if first else None


def _number(cell: str) -> float | None:
    text = re.sub(r"^([+-]?\d+),(\d+(e[+-]?\d+)?)$", r"\1.\2", cell.lower().replace("−", "-"))
    try:
        return _SWITCHES[text] if text in _SWITCHES else float(text)
    except ValueError:
        return None
