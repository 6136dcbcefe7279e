"""Manifests, as programs write them and as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple

from dalsegno.documents import decode
from dalsegno.errors import DalSegnoError, DataError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv")
DELIMITERS = ",;\t|"
HEADER_WITHIN = 20  # lines, which leaves room for a title


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]  # by `column_name`; empty cells are left out


def column_name(header: str) -> str:
    return re.sub(r"[\s\-]+", "_", header.strip().lower())


def read_text(raw: bytes, name: str) -> str:
    try:
        return decode(raw, name)
    except DalSegnoError as error:
        raise DataError(str(error)) from None


def read_table(raw: bytes, name: str, expected: Collection[str]) -> Iterator[Row]:
    """Rows of JSON lines or delimited text. A header is the first line that has one of the `expected` columns."""
    text = read_text(raw, name)
    if name.lower().endswith(JSON_SUFFIXES):
        return _json_rows(text, name)
    return _delimited_rows(text, name, expected)


def _cells(pairs: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    tidy = ((column_name(key), value.strip() if isinstance(value, str) else value) for key, value in pairs)
    return {key: value for key, value in tidy if key and value not in (None, "")}


def _json_rows(text: str, name: str) -> Iterator[Row]:
    for line, content in enumerate(io.StringIO(text, newline=None), start=1):
        if not content.strip():
            continue
        try:
            record = json.loads(content)
        except json.JSONDecodeError as error:
            raise DataError(f"{name}, line {line}: not valid JSON ({error.msg}); write one object a line") from None
        if not isinstance(record, dict):
            raise DataError(f"{name}, line {line}: expected a JSON object; write one a line")
        yield Row(line, _cells(iter(record.items())))


def _find_header(text: str, name: str, expected: Collection[str]) -> tuple[int, str, list[str]]:
    for line, content in enumerate(islice(io.StringIO(text, newline=None), HEADER_WITHIN), start=1):
        readings = [
            (next(csv.reader([content], delimiter=mark, skipinitialspace=True), []), mark) for mark in DELIMITERS
        ]
        for header, mark in sorted(readings, key=lambda reading: -len(reading[0])):
            if any(column_name(cell) in expected for cell in header):
                return line, mark, [column_name(cell) for cell in header]
    raise DataError(f"{name}: found no header; it needs a column named {' or '.join(expected)}")


def _delimited_rows(text: str, name: str, expected: Collection[str]) -> Iterator[Row]:
    header_line, mark, header = _find_header(text, name, expected)
    if repeated := next((column for column in header if column and header.count(column) > 1), None):
        raise DataError(f"{name}, line {header_line}: two columns are named '{repeated}'")
    lines = islice(io.StringIO(text, newline=None), header_line, None)
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=mark != "\t")
    line = header_line + 1
    try:
        for values in reader:
            if any(value.strip() for value in values[len(header) :]):
                raise DataError(f"{name}, line {line}: more cells than columns; put text that holds {mark!r} in quotes")
            repeats_header = [column_name(value) for value in values] == header
            if not repeats_header and (cells := _cells(zip(header, values, strict=False))):
                yield Row(line, cells)
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{name}, line {line}: {error}; check the quotes") from None
