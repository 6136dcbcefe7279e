"""How a spec names a codec, for the methods that have one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from ..errors import suggest

PRETRAINED = ("mimi", "dac", "encodec", "oobleck")
MIMI = "kyutai/mimi"
MIMI_RATE, MIMI_HOP, MIMI_CHANNELS = 24_000, 1920, 512


def is_own_codec(kind: str) -> bool:
    return ":" in kind


def codec_kind(*others: str) -> list[Any]:
    """Annotations of a `str`: a shared codec, one of a method's `others`, or a user's `package.module:Class`."""
    known = ("mel", *PRETRAINED, *others)

    def check(kind: str) -> str:
        if kind not in known and not is_own_codec(kind):
            raise ValueError(f"no such codec; {suggest(kind, known)} (your own is named package.module:Class)")
        return kind

    return [Field(max_length=200, examples=list(known)), AfterValidator(check)]


CodecKind = Annotated[str, *codec_kind()]


def own_codec(document: Mapping[str, Any]) -> tuple[str, str] | None:
    """The `package.module:Class` of a user's codec that a resolved spec names, and the field that does."""
    kind, field = (document.get("model") or {}).get("codec"), "model.codec"
    if isinstance(kind, Mapping):
        kind, field = kind.get("kind"), "model.codec.kind"
    return (kind, field) if isinstance(kind, str) and is_own_codec(kind) else None
