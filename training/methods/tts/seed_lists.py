"""Seed-TTS-eval's lists, in which each text comes with the voice clip to say it in.

A row is `name|what the voice clip says|voice clip|text`. A real recording of the text is the fifth cell or
`wavs/NAME.wav`, and the hard cases have none.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import dropwhile

from dalsegno.errors import DataError

from ...data.entries import Entry, located, numbered
from ...data.files import File, Files
from ...data.splits import Purpose
from ...media.audio import AUDIO_SUFFIXES

LAYOUT = "name|voice text|voice clip|text"
VOICE_TEXT = "Voice text"  # no table has this column, since the names of theirs are lowered


def _is_row(cells: Sequence[str]) -> bool:
    return len(cells) > 2 and cells[2].lower().endswith(AUDIO_SUFFIXES)


def is_one(rows: Collection[Sequence[str]]) -> bool:
    return 2 * sum(map(_is_row, rows)) >= len(rows) > 0


def entries(
    files: Files, rows: Mapping[int, Sequence[str]], name: str, folder: str, purpose: Purpose
) -> Iterator[Entry]:
    """Each has the files `voice` and `audio`. With no recording, the voice clip is both."""
    seen: Counter[str] = Counter()
    for number, cells in dropwhile(lambda row: len(row[1]) == 1, rows.items()):  # a spreadsheet's title
        where = f"{name}, line {number}"
        is_whole = len(cells) == 4 or (len(cells) == 5 and cells[4].lower().endswith(AUDIO_SUFFIXES))
        if not (_is_row(cells) and is_whole and cells[0] and cells[1]) or "\0" in "".join(cells):
            raise DataError(f"{where}: expected {LAYOUT}, since clips in column 3 make this a Seed-TTS-eval list")
        clip, voice_text, voice, text, *named = cells
        voice_file, recording = (
            File(located(path.replace("\\", "/"), f"{folder}/")) for path in (voice, *(named or [f"wavs/{clip}.wav"]))
        )
        is_recorded = bool(named) or files.is_file(recording.uri)
        if not is_recorded and purpose != "evaluation":
            raise DataError(f"{where}: there is no recording at wavs/{clip}.wav, so it can only be evaluation.data")
        sounds = {"audio": recording if is_recorded else voice_file, "voice": voice_file}
        yield Entry(numbered(clip, seen), sounds, {"text": text, VOICE_TEXT: voice_text}, where, clip)
