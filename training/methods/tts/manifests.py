"""Lists of clips and their transcripts: JSON lines, tables with a header, and LJSpeech's `metadata.csv`."""

from __future__ import annotations

import io
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dalsegno.errors import DataError
from dalsegno.locations import absolute, parent
from dalsegno.spec.tts import SpeechSource

from ...data.entries import Entry, manifest_entries
from ...data.files import File, Files
from ...data.tables import DELIMITERS, HEADER_WITHIN, JSON_SUFFIXES, column_name, read_text
from ...media.audio import AUDIO_SUFFIXES

AUDIO_COLUMNS = ("audio", "audio_path", "audio_filepath", "audio_file", "wav", "path", "file", "filename", "file_name")
TEXT_COLUMNS = ("text", "transcript", "transcription", "sentence")
MANIFEST_NAMES = ("metadata.csv", "metadata.jsonl")


def list_clips(files: Files, source: SpeechSource) -> Iterator[Entry]:
    """Each entry has the file `audio` and the field `text`, unless its row lacks them."""
    manifest = _find(files, source.uri)
    name = posixpath.basename(manifest)
    audio = [column_name(source.audio_column)] if source.audio_column else AUDIO_COLUMNS
    text = [column_name(source.text_column)] if source.text_column else TEXT_COLUMNS
    if File(manifest).suffix not in JSON_SUFFIXES and not (source.audio_column or source.text_column):
        lines = list(io.StringIO(read_text(files.read(File(manifest)), name), newline=None))
        if _is_ljspeech(lines):
            yield from _ljspeech(lines, manifest)
            return

    entries = list(manifest_entries(files, manifest, {"audio": audio}))
    if not any(entry.files for entry in entries):
        raise _no_column(name, audio, "audio_column")
    if not any(column in entry.fields for entry in entries for column in text):
        raise _no_column(name, text, "text_column")
    for entry in entries:
        yield replace(entry, fields={"text": next((entry.fields[key] for key in text if key in entry.fields), "")})


def _find(files: Files, uri: str) -> str:
    for candidate in (uri, *(f"{uri}/{name}" for name in MANIFEST_NAMES)):
        if files.is_file(candidate):
            return candidate
    raise DataError(f"'{uri}' is neither a manifest nor a folder with {' or '.join(MANIFEST_NAMES)}")


def _no_column(name: str, expected: Sequence[str], option: str) -> DataError:
    return DataError(f"{name}: no row has {' or '.join(expected)}; name the column with the source's {option}")


def _is_ljspeech(lines: Sequence[str]) -> bool:
    """Bars, and no header. One column's name is not a header, since a transcript may well be the word 'file'."""
    for line in lines[:HEADER_WITHIN]:
        for mark in DELIMITERS:
            cells = {column_name(cell).strip('"') for cell in line.split(mark)}
            if cells.intersection(AUDIO_COLUMNS) and cells.intersection(TEXT_COLUMNS):
                return False
    filled = [line for line in lines if line.strip()]
    return 2 * sum("|" in line for line in filled) > len(filled)


def _ljspeech(lines: Sequence[str], manifest: str) -> Iterator[Entry]:
    """`id|text` or `id|text|normalised text`, for `wavs/id.wav`."""
    name, folder = posixpath.basename(manifest), parent(manifest)
    rows = {number: cells for number, line in enumerate(lines, start=1) if (cells := _cells(line))}
    texts, thirds = ({cells[column] for cells in rows.values() if len(cells) == 3} for column in (1, 2))
    if 2 * len(thirds) < len(texts):
        raise DataError(f"{name}: the third column should be the normalised text, and looks like speakers; remove it")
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
        seen[clip] += 1
        identity = clip if seen[clip] == 1 else f"{clip}~{seen[clip]}"
        text = transcripts[-1] if transcripts else ""
        yield Entry(identity, {"audio": File(absolute(clip, folder))}, {"text": text}, where, clip)


def _cells(line: str) -> list[str]:
    """LJSpeech's quotes are part of the text. Those of a CSV writer show by doubled quotes, or by a quoted id."""
    cells = [cell.strip() for cell in line.split("|")]
    quotes_all = cells[0].startswith('"')
    for number, cell in enumerate(cells):
        if (quoted := re.fullmatch(r'"((?:[^"]|"")*)"', cell)) and (quotes_all or '""' in quoted[1]):
            cells[number] = quoted[1].replace('""', '"').strip()
    while cells and not cells[-1]:
        cells.pop()
    return cells
