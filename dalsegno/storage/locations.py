"""A location is a local path or an `s3://` URI. Data roots bound the ones that a spec may read."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

S3 = "s3://"


def is_s3(location: str) -> bool:
    return location.startswith(S3)


def is_absolute(location: str) -> bool:
    return location.startswith((S3, "/"))


def normalise(location: str) -> str:
    if is_s3(location):
        return S3 + posixpath.normpath("/" + location.removeprefix(S3)).lstrip("/")
    return posixpath.normpath(location)


def absolute(location: str, base: str | Path) -> str:
    """`location` as seen from the folder `base`. A URI of another scheme is left for the caller to refuse."""
    if "://" in location and not is_s3(location):
        return location
    if location.startswith("~"):
        location = os.path.expanduser(location)  # noqa: PTH111 - Path.expanduser raises on '~unknown'
    return normalise(location if is_absolute(location) else f"{base}/{location}")


def parent(location: str) -> str:
    return posixpath.dirname(location)


def expand(location: str) -> list[str]:
    """The locations meant by a numbered range, as in `shard-{000..127}.tar`."""
    numbers = re.search(r"\{(\d{1,6})\.\.(\d{1,6})\}", location)
    if numbers is None:
        return [location]
    head, tail = location[: numbers.start()], location[numbers.end() :]
    return [f"{head}{n:0{len(numbers[1])}d}{tail}" for n in range(int(numbers[1]), int(numbers[2]) + 1)] or [location]


def split_s3(uri: str) -> tuple[str, str]:
    """Bucket and key."""
    bucket, _, key = uri.removeprefix(S3).partition("/")
    return bucket, key


def within(location: str, roots: Sequence[str] | None) -> bool:
    """Whether `location` lies under a root once `..` and symbolic links are followed. None allows all."""
    return roots is None or resolved(location).startswith(tuple(map(resolved, roots)))


def resolved(location: str) -> str:
    """Where `location` really is, ending in a slash, so that it begins with that of each folder above it."""
    return _real(location).rstrip("/") + "/"


def outside_roots(location: str, roots: Sequence[str] | None) -> str:
    return f"'{location}' is outside the data roots ({', '.join(roots or [])}); see DALSEGNO_DATA_ROOTS"


def _real(location: str) -> str:
    if is_s3(location):
        return normalise(location)
    with suppress(OSError, AttributeError):  # Linux resolves a path that exists in a tenth of the time
        handle = os.open(location, os.O_PATH)
        try:
            return os.readlink(f"/proc/self/fd/{handle}")  # noqa: PTH115
        finally:
            os.close(handle)
    return os.path.realpath(location)
