"""Errors that are the user's to fix. They are shown as a message, never as a traceback."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class DalSegnoError(Exception):
    """Says what is wrong, where, and what to do."""


class Problem(NamedTuple):
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class SpecError(DalSegnoError):
    """A document was refused; each problem names its dotted field."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class DataError(DalSegnoError):
    """The data or a model folder cannot be used, and trying again would not help."""


class ApiError(DalSegnoError):
    """The service refused a request (`status` is the HTTP status) or was not reached (`status` is None)."""

    def __init__(self, message: str, status: int | None = None, problems: Iterable[Problem] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.problems = tuple(problems)

    @property
    def is_temporary(self) -> bool:
        return self.status is None or self.status >= 500 or self.status in (408, 429)


def suggest(word: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown word: the nearest known one, or all of them."""
    choices = list(known)
    if nearest := get_close_matches(word.lower(), choices, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices)}" if choices else "nothing can be given here"
