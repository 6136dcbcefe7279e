"""JSON has no NaN or infinity, and a diverging run has both. They travel as strings."""

import math
from typing import Annotated, Any

from pydantic import PlainSerializer, WithJsonSchema

_SCHEMA = {"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]}


def to_json(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


Number = Annotated[float, PlainSerializer(to_json, when_used="json"), WithJsonSchema(_SCHEMA)]


def _all_to_json(values: list[float]) -> Any:
    """One sum shows that all are finite, as nearly always they are, and saves a call for each."""
    return values if math.isfinite(sum(values)) else [*map(to_json, values)]


Numbers = Annotated[
    list[float], PlainSerializer(_all_to_json, when_used="json"), WithJsonSchema({"type": "array", "items": _SCHEMA})
]
