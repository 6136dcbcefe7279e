"""Looks for an evaluation's encoders right after submission, so that a run does not find them missing at its end."""

from __future__ import annotations

from collections.abc import Iterable

from dalsegno.schemas import FieldMessage
from dalsegno.spec.encoders import Encoder
from dalsegno.storage.encoders import encoder_problems


def check(encoders: Iterable[Encoder]) -> list[FieldMessage]:
    """Only after the spec's paths have been held to the data roots."""
    return [FieldMessage(field=field, message=message) for field, message in encoder_problems(encoders)]
