"""What the cells of a probe's column may hold."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from ...data.tables import with_decimal_point
from .spec import ProbeKind

Label = str | list[str] | float


def read_labels(cells: Mapping[str, Any], probes: Mapping[str, ProbeKind]) -> dict[str, Label]:
    """By column. An example whose cell is empty has none there. Raises ValueError."""
    labels = {}
    for column, kind in probes.items():
        if (cell := cells.get(column)) is not None:
            read, expected = _READERS[kind]
            try:
                labels[column] = read(cell)
            except (ValueError, TypeError, OverflowError):
                raise ValueError(f"{column} should be {expected}, not {cell!r:.60}") from None
    return labels


def _class(cell: Any) -> str:
    if isinstance(cell, list | dict):
        raise TypeError
    return str(cell).strip()


def _tags(cell: Any) -> list[str]:
    if isinstance(cell, str) and cell.startswith("["):  # a list, as JSON or as pandas writes one or an array
        cell = json.loads(cell) if cell.startswith('["') else re.sub(r"[\[\]']", "", re.sub(r"'\s+'", ",", cell))
    tags = cell if isinstance(cell, list) else re.split(r"[,;|]", _class(cell))
    return sorted(set(map(_class, tags)) - {""})


def _number(cell: Any) -> float:
    if not math.isfinite(number := float(with_decimal_point(cell.strip()) if isinstance(cell, str) else cell)):
        raise ValueError
    return number


_READERS: dict[ProbeKind, tuple[Any, str]] = {
    "class": (_class, "the name of one class"),
    "tags": (_tags, "a list of tags"),
    "number": (_number, "a finite number (a comma before three digits could separate thousands) with a decimal point"),
}
