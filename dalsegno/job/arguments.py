"""Checks what a script passes, so that a mistake is raised at the line that made it."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

LAST_STEP = 2**31 - 1
MOST_SERIES = 2000
LONGEST_NAME, LONGEST_TEXT = 200, 1000  # characters
LARGEST_SAMPLE = 100 << 20  # bytes
MEDIA_TYPES = {
    ".wav": "audio/wav",
    ".flac": "audio/flac",
    ".mp3": "audio/mpeg",
    ".ogg": "audio/ogg",
    ".mid": "audio/midi",
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".mp4": "video/mp4",
    ".webm": "video/webm",
    ".txt": "text/plain",
}


def step(value: Any) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(f"a step should be a whole number, not {value!r:.60}") from None
    if not 0 <= whole <= LAST_STEP:
        raise ValueError(f"a step should lie between 0 and {LAST_STEP:,}, not at {whole}")
    return whole


def name(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a name should be text, not {value!r:.60}")
    if not 0 < len(value) <= LONGEST_NAME or not value.isprintable():
        raise ValueError(f"a name should have 1 to {LONGEST_NAME} printable characters, unlike {value!r:.60}")
    return value


def number(value: Any, of: str) -> float:
    if hasattr(value, "shape") and math.prod(value.shape) != 1:
        raise TypeError(f"{of!r} should be one number, and has the shape {tuple(value.shape)}; take its mean")
    plain = value.item() if hasattr(value, "item") else value
    if not hasattr(plain, "__float__"):
        raise TypeError(f"{of!r} should be a number, not {value!r:.60}")
    return float(plain)


def values(given: Any) -> dict[str, float]:
    if not isinstance(given, Mapping):
        raise TypeError(f"job.log takes a step and a dict, as in job.log(7, {{'train/loss': 0.3}}), not {given!r:.60}")
    return {name(key): number(value, key) for key, value in given.items()}


def weight(value: Any) -> float:
    if not 0 <= (plain := number(value, "weight")) < math.inf:
        raise ValueError(f"a weight should be finite and not negative, unlike {plain}")
    return plain


def label(value: Any, of: str) -> str:
    if isinstance(value, str | os.PathLike):
        return _text(str(value), of)
    try:
        return str(operator.index(value))
    except TypeError:
        raise TypeError(f"the {of} should be a name or a whole number, not {value!r:.60}") from None


def caption(value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"a caption should be text, not {value!r:.60}")
    return value and _text(value, "caption")


def sample(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"job.sample takes the path of a file, not a {type(value).__name__}; write it to one")
    path = Path(value)
    name(path.name)
    if path.suffix.lower() not in MEDIA_TYPES:
        raise ValueError(f"'{path.name}' cannot be shown; a sample's name ends in one of {' '.join(MEDIA_TYPES)}")
    if not path.is_file():
        raise FileNotFoundError(f"the sample '{path}' is missing, or is no file")
    if (size := path.stat().st_size) > LARGEST_SAMPLE:
        raise ValueError(f"'{path.name}' has {size:,} bytes, and a sample may have {LARGEST_SAMPLE >> 20} MiB")
    return path


def _text(value: str, of: str) -> str:
    if len(value) > LONGEST_TEXT:
        raise ValueError(f"the {of} has {len(value):,} characters, and may have {LONGEST_TEXT:,}")
    return value.encode(errors="replace").decode()
