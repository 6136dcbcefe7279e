"""Lists of clips and their transcripts: JSON lines, tables with a header, and LJSpeech's `metadata.csv`."""

from __future__ import annotations

import csv
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile

from dalsegno.errors import DataError

from ...data.entries import AUDIO_COLUMNS, Entry, located, manifest_entries, numbered
from ...data.files import File, Files
from ...data.tables import DELIMITERS, HEADER_WITHIN, JSON_SUFFIXES, column_name, lines_of, read_text
from ...media.audio import AUDIO_SUFFIXES
from .spec import SpeechSource

TEXT_COLUMNS = ("text", "transcript", "transcription", "sentence")
_ID = re.compile(r"\S*\d\S*")
MANIFEST_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.tsv")


def list_clips(files: Files, source: SpeechSource) -> Iterator[Entry]:
    """Each entry has the file `audio` and the field `text`, unless its row lacks them."""
    manifest = _find(files, source.uri)
    name = posixpath.basename(manifest)
    audio = [column_name(source.audio_column)] if source.audio_column else AUDIO_COLUMNS
    text = [column_name(source.text_column)] if source.text_column else TEXT_COLUMNS
    if File(manifest).suffix not in JSON_SUFFIXES and not (source.audio_column or source.text_column):
        lines = list(lines_of(read_text(files.read(File(manifest)), name)))
        if mark := _ljspeech_delimiter(lines):
            yield from _ljspeech(lines, mark, manifest)
            return

    advice = "; name the column with the source's"
    entries = list(manifest_entries(files, manifest, {"audio": audio}, f"{advice} audio_column"))
    if not any(column in entry.fields for entry in entries for column in text):
        raise DataError(f"{name}: no row has {' or '.join(text)}{advice} text_column")
    for entry in entries:
        yield replace(entry, fields={"text": next((entry.fields[key] for key in text if key in entry.fields), "")})


def _find(files: Files, uri: str) -> str:
    for candidate in (uri, *(f"{uri}/{name}" for name in MANIFEST_NAMES)):
        if files.is_file(candidate):
            return candidate
    raise DataError(f"'{uri}' is neither a manifest nor a folder with {' or '.join(MANIFEST_NAMES)}")


def _ljspeech_delimiter(lines: Sequence[str]) -> str | None:
    """Bars and no header, or what a spreadsheet has put in their place.

    One column's name is not a header, since a transcript may well be the word 'file'.
    """
    for line in lines[:HEADER_WITHIN]:
        for mark in DELIMITERS:
            cells = {column_name(cell).strip('"') for cell in line.split(mark)}
            if cells.intersection(AUDIO_COLUMNS) and cells.intersection(TEXT_COLUMNS):
                return None
    filled = [line for line in lines if line.strip()]
    for mark in "|\t;,":
        firsts = [line.partition(mark)[0].strip() for line in filled if mark in line]
        # Without bars, only ids show that there is no header: each is one word with a digit in it.
        if 2 * len(firsts) > len(filled) and (mark == "|" or all(map(_ID.fullmatch, firsts[:HEADER_WITHIN]))):
            return mark
    return None


def _ljspeech(lines: Sequence[str], mark: str, manifest: str) -> Iterator[Entry]:
    """`id|text` or `id|text|normalised text`, for `wavs/id.wav`."""
    name = posixpath.basename(manifest)
    listed = ((number, _cells(line, mark)) for number, line in enumerate(lines, start=1))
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
        clip = clip.replace("\\", "/")
        if not clip.lower().endswith(AUDIO_SUFFIXES):
            clip = f"wavs/{clip}.wav"
        elif "/" not in clip:
            clip = f"wavs/{clip}"
        text = transcripts[-1] if transcripts else ""
        yield Entry(numbered(clip, seen), {"audio": File(located(clip, manifest))}, {"text": text}, where, clip)


def _cells(line: str, mark: str) -> list[str]:
    """LJSpeech's quotes are part of the text. Those of a CSV writer show by doubled quotes, or by a quoted id."""
    is_csv = mark in ";,"
    cells = [cell.strip() for cell in (next(csv.reader([line], delimiter=mark), []) if is_csv else line.split(mark))]
    quotes_all = line.lstrip().startswith('"')
    for number, cell in enumerate([] if is_csv else cells):
        if (quoted := re.fullmatch(r'"((?:[^"]|"")*)"', cell)) and (quotes_all or '""' in quoted[1]):
            cells[number] = quoted[1].replace('""', '"').strip()
    while cells and not cells[-1]:
        cells.pop()
    return cells
