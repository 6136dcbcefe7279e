"""JSON has no NaN or infinity, and a diverging run has both. They travel as strings."""

import math
from typing import Annotated

from pydantic import PlainSerializer, WithJsonSchema

_SCHEMA = {"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]}


def to_json(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


Number = Annotated[float, PlainSerializer(to_json, when_used="json"), WithJsonSchema(_SCHEMA)]
