"""Finds the frozen parts that a spec names, and words their failures."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dalsegno.errors import DalSegnoError, DataError
from dalsegno.storage.fetching import model_folder
from dalsegno.storage.locations import is_absolute

from ...data.files import Files


@contextmanager
def loading(field: str, name: str) -> Iterator[str]:
    """Gives a hub name as it is, and a folder or `s3://` URI as a local folder."""
    try:
        yield str(model_folder(name)) if is_absolute(name) else name
    except ImportError as error:
        raise DataError(f"{field}: this needs the package {error.name}; install it") from None
    except (OSError, ValueError, DalSegnoError) as error:
        raise DataError(f"{field}: cannot load '{name}': {error}") from None


def identity(files: Files, name: str | None) -> Any:
    """Changes when a folder's files do, so that what was prepared with the old ones is not reused."""
    return sorted(file for _, file in files.below(name)) if name and is_absolute(name) else name
