"""Clips and their transcripts: from any source of audio that has text, and from two formats without a header."""

from __future__ import annotations

import csv
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import dropwhile
from typing import Any

from dalsegno.errors import DataError

from ...data.columns import Columns
from ...data.entries import AUDIO_COLUMNS, Entry, located, numbered
from ...data.files import File, Files
from ...data.listing import Listing, Wanted
from ...data.packs import is_packed
from ...data.sources import list_source
from ...data.splits import Purpose
from ...data.tables import DELIMITERS, HEADER_WITHIN, JSON_SUFFIXES, column_name, lines_of, read_text
from ...media.audio import AUDIO_SUFFIXES
from . import seed_lists
from .spec import SpeechSource

TEXT_COLUMNS = ("text", "transcript", "transcription", "sentence")
MOST_LINES = 100  # of one row of LJSpeech's
_ID = re.compile(r"\S*\d\S*")


def columns_of(named: Mapping[str, Any]) -> Columns:
    """By a source's `audio_column` and `text_column`."""
    audio, text = (named.get(f"{what}_column") for what in ("audio", "text"))
    return Columns(
        {"audio": [column_name(audio)] if audio else AUDIO_COLUMNS},
        {"text": [column_name(text)] if text else TEXT_COLUMNS, "voice_text": [seed_lists.VOICE_TEXT]},
    )


def list_clips(files: Files, source: SpeechSource, purpose: Purpose, most_seconds: float) -> Listing:
    """Each entry from a row has the file `audio` and the field `text`, unless its row lacks them."""
    named = source.model_dump(include={"audio_column", "text_column"}, exclude_none=True)
    wanted = Wanted(columns_of(named), (), "text", "; name the column with the source's {}_column")
    if not named:
        wanted = wanted._replace(own_format=partial(_headerless, files, source.audio_root is None, purpose))

    def completed(entry: Entry) -> Entry:
        if is_packed(entry):  # what was skipped of it is cached with it, so all that decides that must be in its key
            entry.fields.update(named, most_seconds=most_seconds)
        else:
            entry.fields.setdefault("text", "")
        return entry

    return list_source(files, source, purpose, wanted).amended(completed)


def _headerless(files: Files, is_in_wavs: bool, purpose: Purpose, manifest: str, folder: str) -> list[Entry] | None:
    if File(manifest).suffix in JSON_SUFFIXES or not files.is_file(manifest):
        return None
    name = posixpath.basename(manifest)
    lines = list(lines_of(read_text(files.read(File(manifest)), name)))
    if not (mark := _ljspeech_delimiter(lines)):
        return None
    rows = {number: cells for number, row in _rows(lines, mark) if (cells := _cells(row, mark))}
    if seed_lists.is_one(rows.values()):
        return list(seed_lists.entries(files, rows, name, folder, purpose))
    return list(_ljspeech(lines, mark, name, folder, "wavs/" * is_in_wavs))


def _ljspeech_delimiter(lines: Sequence[str]) -> str | None:
    """Bars and no header, or what a spreadsheet has put in their place.

    One column's name is not a header, since a transcript may well be the word 'file'.
    """
    for line in lines[:HEADER_WITHIN]:
        for mark in DELIMITERS:
            cells = {column_name(cell).strip('"') for cell in line.split(mark)}
            if cells.intersection(AUDIO_COLUMNS) and cells.intersection(TEXT_COLUMNS):
                return None
    for mark in "|\t;,":
        filled = [row[0] for _, row in _rows(lines, mark) if row[0].strip()]
        firsts = [line.partition(mark)[0].strip() for line in filled if mark in line]
        # Without bars, only ids show that there is no header: each is one word with a digit in it.
        if 2 * len(firsts) > len(filled) and (mark == "|" or all(map(_ID.fullmatch, firsts[:HEADER_WITHIN]))):
            return mark
    return None


def _ljspeech(lines: Sequence[str], mark: str, name: str, folder: str, wavs: str) -> Iterator[Entry]:
    """`id|text` or `id|text|normalised text`, for `wavs/id.wav`."""
    listed = ((number, _cells(row, mark)) for number, row in _rows(lines, mark))
    below_title = dropwhile(lambda row: len(row[1]) < 2 and not _ID.fullmatch("".join(row[1])), listed)
    rows = {number: cells for number, cells in below_title if cells}
    texts, thirds = ({cells[column] for cells in rows.values() if len(cells) == 3} for column in (1, 2))
    if 2 * len(thirds) < len(texts):
        raise DataError(f"{name}: the third column should be the normalised text, and looks like speakers; remove it")
    if mark in ";," and len({len(cells) for cells in rows.values()} - {1}) > 1:
        raise DataError(f"{name}: its lines have different numbers of cells; put text that holds {mark!r} in quotes")
    seen: Counter[str] = Counter()
    for number, (clip, *transcripts) in rows.items():
        where = f"{name}, line {number}"
        if len(transcripts) > 2 or "\0" in clip:
            raise DataError(f"{where}: expected id|text or id|text|normalised text")
        if not transcripts and len(clip.split()) > 1 and mark not in lines[number - 1]:
            raise DataError(f"{where}: it seems to go on from the line above; join them, or put that text in quotes")
        clip = clip.replace("\\", "/")
        if not clip.lower().endswith(AUDIO_SUFFIXES):
            clip = f"{wavs}{clip}.wav"
        elif "/" not in clip:
            clip = f"{wavs}{clip}"
        file, text = File(located(clip, f"{folder}/")), transcripts[-1] if transcripts else ""
        yield Entry(numbered(clip, seen), {"audio": file}, {"text": text}, where, clip)


def _rows(lines: Sequence[str], mark: str) -> Iterator[tuple[int, Sequence[str]]]:
    """Each row's number and lines. It has one, unless a cell in quotes holds line breaks."""
    start = 0
    while start < len(lines):
        stop = _end_of_quoted(lines, start, mark) or start + 1
        yield start + 1, lines[start:stop]
        start = stop


def _end_of_quoted(lines: Sequence[str], start: int, mark: str) -> int | None:
    """Where a row ends whose quoted cell runs over its first line.

    LJSpeech itself opens a quote in one clip and closes it in a later one. So what begins like a row is one.
    """
    if lines[start].count('"') % 2 == 0:
        return None
    reader = csv.reader(lines[start : start + MOST_LINES], delimiter=mark, strict=True)
    try:
        next(reader)
    except csv.Error:
        return None
    stop = start + reader.line_num
    firsts = (line.partition(mark)[0].strip() for line in lines[start + 1 : stop] if mark in line)
    has_rows = any(_ID.fullmatch(first) if mark in ";," else not first.endswith('"') for first in firsts)
    return None if has_rows else stop


def _cells(row: Sequence[str], mark: str) -> list[str]:
    """LJSpeech's quotes are part of the text. Those of a CSV writer show by doubled quotes, or by a quoted id."""
    line, is_csv = row[0], mark in ";," or len(row) > 1
    cells = [cell.strip() for cell in (next(csv.reader(row, delimiter=mark), []) if is_csv else line.split(mark))]
    quotes_all = line.lstrip().startswith('"')
    for number, cell in enumerate([] if is_csv else cells):
        if (quoted := re.fullmatch(r'"((?:[^"]|"")*)"', cell)) and (quotes_all or '""' in quoted[1]):
            cells[number] = quoted[1].replace('""', '"').strip()
    while cells and not cells[-1]:
        cells.pop()
    return cells
