"""Takes a job's secrets out of all the text that its node sends."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from dalsegno.documents import flatten
from dalsegno.wire.protocol import Outcome, StreamSlice

MASK, CUT = "***", " [cut]"
SHORTEST = 4  # characters; anything shorter would be found all over a log
SHORTEST_FIELD = 8
_TEXTS = ("text", "message", "traceback", "why")
Record = TypeVar("Record", bound=BaseModel)


class Mask:
    def __init__(self, values: Iterable[str]) -> None:
        # A log is read line by line, and a value is often printed as part of a dict, JSON or a URL.
        parts = (part for value in values for part in (value, *_fields(value)))
        forms = (form for value in parts for form in (*value.splitlines(), *_quoted(value)))
        self._forms = sorted({form.strip() for form in forms if len(form.strip()) >= SHORTEST}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._forms)))

    def text(self, text: str) -> str:
        if not self._forms:
            return text
        text = self._pattern.sub(MASK, text)
        if text.endswith(CUT):  # perhaps within a secret
            line = text.removesuffix(CUT)
            starts = (n for form in self._forms for n in range(SHORTEST, len(form)) if line.endswith(form[:n]))
            return line[:-length] + MASK + CUT if (length := max(starts, default=0)) else text
        return text

    def slices(self, slices: list[StreamSlice]) -> list[StreamSlice]:
        if not self._forms:
            return slices
        return [one.model_copy(update={"records": list(map(self._record, one.records))}) for one in slices]

    def outcome(self, outcome: Outcome) -> Outcome:
        return outcome.model_copy(update={"failure": outcome.failure and self._record(outcome.failure)})

    def _record(self, record: Record) -> Record:
        texts = {name: text for name in _TEXTS if isinstance(text := getattr(record, name, None), str)}
        return record.model_copy(update={name: self.text(text) for name, text in texts.items()}) if texts else record


def _fields(value: str) -> list[str]:
    """The texts in a secret that is JSON, such as a cloud's file of credentials."""
    try:
        fields = flatten(json.loads(value)).values() if value.lstrip().startswith("{") else []
    except (ValueError, RecursionError):
        return []
    return [field for field in fields if isinstance(field, str) and len(field) >= SHORTEST_FIELD]


def _quoted(value: str) -> tuple[str, ...]:
    return repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="")
