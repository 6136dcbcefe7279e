"""Command-line flags for a section of options, so that those are declared only once."""

from __future__ import annotations

from ..errors import DalSegnoError, suggest
from ..spec.options import Options


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def read_flags(section: type[Options], words: list[str]) -> dict[str, str]:
    """`--name value` or `--name=value`; a switch is `--name` or `--no-name`."""
    fields = {flag(name): name for name in section.model_fields}
    values: dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        positive = name if name in fields else name.replace("--no-", "--", 1)
        if positive not in fields:
            raise DalSegnoError(f"no option {name} for this model; {suggest(name, fields)}")
        if not equals and section.model_fields[fields[positive]].annotation is bool:
            value = str(name == positive)
        elif not equals and (value := next(remaining, "\0")) == "\0":
            raise DalSegnoError(f"{name} needs a value")
        values[fields[positive]] = value
    return values
