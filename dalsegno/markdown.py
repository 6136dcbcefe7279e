"""Markdown in which users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from .wire.journal import ScoreValue


def escape(text: str) -> str:
    """An underscore inside a word is left, since it marks nothing there. `@` would notify someone on GitHub."""
    escaped = re.sub(r"[\\`*\[\]<>|#&~!$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("@", "@\u200b")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *([escape(str(cell)) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def score_table(scores: Mapping[str, ScoreValue]) -> str:
    return table(("Score", "Value", "95% interval", "n"), ((name, *score.cells()) for name, score in scores.items()))
