"""The cells that manifests and the rows of memory maps have in common."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from dalsegno.errors import DataError

from ...data.tables import with_decimal_point
from .spec import Spec

Kind = Literal["clips", "labelled", "pairs"]
VERDICTS = {
    **dict.fromkeys(("1", "1.0", "+1", "true", "yes", "good", "chosen", "desirable"), True),
    **dict.fromkeys(("0", "0.0", "-1", "-1.0", "false", "no", "bad", "rejected", "undesirable"), False),
}


@contextmanager
def at(where: str) -> Iterator[None]:
    """Names the file and line of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise DataError(f"{where}: {error}") from None


def number(cells: Mapping[str, Any], column: str, default: float) -> float:
    written = str(cells.get(column, default))
    try:
        value = float(with_decimal_point(written))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        advice = "; write it with a decimal point and no separator of thousands" if "," in written else ""
        raise ValueError(f"{column} should be a number that is not negative, not {written!r:.60}{advice}")
    return value


def verdict(cells: Mapping[str, Any]) -> bool | None:
    return VERDICTS.get(str(cells.get("label")).lower())


def needs_labels(spec: Spec) -> bool:
    return spec.loss == "kto" or spec.data.denoise_on == "chosen"


def unpaired_kind(rows: Iterable[Mapping[str, Any]], spec: Spec) -> Kind:
    """A `label` column of anything but verdicts, such as genres, is none of this method's business."""
    labels = [verdict(cells) for cells in rows if "label" in cells]
    return "labelled" if labels and (needs_labels(spec) or None not in labels) else "clips"


def row_facts(cells: Mapping[str, Any], kind: Kind) -> dict[str, Any]:
    """Raises ValueError."""
    facts: dict[str, Any] = {"kind": kind}
    for column in ("text", "aligned_text"):
        if isinstance(cells.get(column), list | dict):
            raise ValueError(f"{column} should be a string")
        if column in cells:
            facts[column] = str(cells[column])
    if "weight" in cells:
        facts["weight"] = number(cells, "weight", 1)
    if kind == "labelled":
        if verdict(cells) is None:
            raise ValueError(f"label should be 1 for good or 0 for bad, not {cells.get('label', '')!r:.60}")
        facts["good"] = verdict(cells)
    if "infill_start" in cells or "infill_end" in cells:
        facts["gap"] = [number(cells, "infill_start", 0), number(cells, "infill_end", 0)]
        if facts["gap"][0] >= facts["gap"][1]:
            raise ValueError("infill_end should lie after infill_start")
    return facts
