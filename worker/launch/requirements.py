"""What a folder of code asks to have installed, as the lines of one requirements file."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from packaging import requirements
from packaging.utils import canonicalize_name
from packaging.version import Version

from dalsegno.documents import decode
from dalsegno.errors import DalSegnoError, DataError

MOST_NESTING = 10
_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(\S.*)")
_ITSELF = re.compile(r"\./?(\[.*\])?")


class Requirement(NamedTuple):
    text: str
    where: str  # its file, and its line if that is known

    @property
    def is_option(self) -> bool:
        return self.text.startswith("-")


def read(folder: Path, uv: Callable[..., str]) -> list[Requirement]:
    """From `uv.lock`, or else from `pyproject.toml` and `requirements.txt`. The code itself is never installed."""
    listed = _toml(folder, "pyproject.toml").get("project", {}).get("dependencies", [])
    if not (isinstance(listed, list) and all(isinstance(one, str) for one in listed)):
        raise DataError("pyproject.toml: project.dependencies should be a list of texts")
    lines = [Requirement(text, _place_of(text, folder / "pyproject.toml")) for text in listed]
    if (folder / "uv.lock").is_file():
        return list(_locked(folder, uv, lines))
    return [*lines, *(_listed(folder, folder / "requirements.txt") if (folder / "requirements.txt").is_file() else ())]


def _toml(folder: Path, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(decode((folder / name).read_bytes(), name)) if (folder / name).is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise DataError(f"{name}: {error}") from None


def _place_of(text: str, file: Path) -> str:
    lines = enumerate(decode(file.read_bytes(), file.name).splitlines(), start=1)
    return next((f"{file.name}, line {number}" for number, line in lines if text in line), file.name)


def _listed(folder: Path, file: Path, depth: int = 0) -> Iterator[Requirement]:
    name, pending = file.relative_to(folder).as_posix(), ""
    for number, line in enumerate(decode(file.read_bytes(), name).splitlines(), start=1):
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        text, pending, where = re.sub(r"(^|\s)#.*", "", pending + line).strip(), "", f"{name}, line {number}"
        text = re.sub(r"^(-e|--editable)[ =]+", "", text)  # nothing can edit it on a node
        if include := _INCLUDE.fullmatch(text):
            other = (file.parent / include[1]).resolve()
            if depth == MOST_NESTING or not (other.is_file() and other.is_relative_to(folder)):
                raise DataError(f"{where}: '{include[1]}' is no file of the code, or includes itself")
            yield from _listed(folder, other, depth + 1)
        elif text and not _ITSELF.fullmatch(text):
            yield Requirement(text, where)


def _locked(folder: Path, uv: Callable[..., str], wanted: list[Requirement]) -> Iterator[Requirement]:
    """The builds of torch that a lock names, and all that only they need, are the worker's to choose."""
    packages = _toml(folder, "uv.lock").get("package", [])
    plain = ("--frozen", "--no-dev", "--no-hashes", "--no-header", "--no-annotate", "--no-editable")
    try:
        exported = uv("export", *plain, "--no-emit-project", "--prune=torch", "--prune=dalsegno")
    except DalSegnoError as error:
        raise DataError(f"uv.lock: {error}") from None
    if unmet := next((line for line in wanted if not _is_met(line, packages)), None):
        raise DataError(f"{unmet.where}: '{unmet.text}' is not what uv.lock holds; run `uv lock`")
    yield from (Requirement(text, "uv.lock") for text in exported.splitlines() if text)
    if versions := {one["version"].partition("+")[0] for one in packages if one.get("name") == "torch"}:
        yield Requirement(f"torch>={min(versions, key=Version)},<={max(versions, key=Version)}", "uv.lock")


def _is_met(line: Requirement, packages: list[dict[str, Any]]) -> bool:
    """uv's own check of a lock would ask the index, which on a node may be another."""
    try:
        wanted = requirements.Requirement(line.text)
    except requirements.InvalidRequirement as error:
        raise DataError(f"{line.where}: {error}") from None
    versions = [one.get("version") for one in packages if one.get("name") == canonicalize_name(wanted.name)]
    if not versions:
        return wanted.marker is not None  # it may hold on none of the project's platforms
    return any(version is None or wanted.specifier.contains(version, prereleases=True) for version in versions)
