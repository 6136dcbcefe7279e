"""Users' code in this very process, for the commands that need no service."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import dalsegno

from ..code.archives import is_checkout
from ..code.installed import InstalledCode
from ..code.packing import pack
from ..code.submitting import data_of
from ..code.tracebacks import in_users_terms
from ..errors import DalSegnoError, Problem, SpecError
from ..settings import read_settings
from ..spec import RunSpec, read_spec, spec_class
from ..spec.options import PathKind, path_fields
from ..spec.own_code import SCRIPT, is_digest, is_own_method
from ..spec.registry import trust, trusted_folders
from ..storage.fetching import install_once
from ..storage.locations import absolute
from .display import errors

UNPACKED = ".code"  # in a run's folder
_HANDED_ON = "_DALSEGNO_PACKED_"  # to the processes that this one starts, so that an edit meanwhile reaches none


class LocalSpec(NamedTuple):
    document: dict[str, Any]
    code: InstalledCode | None
    evaluation_code: InstalledCode | None


def read_with_code(file: Path, assignments: list[str] | None, out: Path | None) -> LocalSpec:
    """As a worker would have it, with its code unpacked in `out` or the cache. A checkout takes over the process."""
    document = read_spec(file, assignments)
    evaluation = document.get("evaluation")
    under = out / UNPACKED if out else read_settings().cache_dir / "models"
    left_out = [out or under, under, *data_of(document)]
    code, evaluation_code = (
        _install(document, "CODE", left_out, under),
        _install(evaluation, "SCORERS", left_out, under),
    )
    if code is None and is_own_method(document.get("method")):
        raise SpecError(Problem("code", "say which folder holds the method, as in `code: .`"))
    if code and document.get("method") != SCRIPT:
        if is_checkout(code.folder) and not Path(dalsegno.__file__).is_relative_to(code.paths[0]):
            start_again_with(code.paths)
        trust(code.paths)
    return LocalSpec(document, code, evaluation_code)


def enter(local: LocalSpec, file: Path) -> None:
    """Set the spec's variables, and only then import its method, whose own options may hold paths."""
    document = local.document
    if isinstance(variables := document.get("env"), dict):  # a bad one is refused when the spec is resolved
        os.environ.update({name: str(value) for name, value in variables.items() if _can_be_set(name, value)})
    if is_own_method(document.get("method")):
        for found in path_fields(spec_class(document["method"]), document):
            if found.kind is PathKind.ALWAYS:
                found.holder[found.key] = absolute(found.value, file.absolute().parent)


def require_own(spec: RunSpec, local: LocalSpec) -> None:
    if missing := [name for name in spec.secrets if name not in os.environ]:
        raise SpecError(Problem("secrets", f"with no service they come from the environment; set {', '.join(missing)}"))
    for field, wanted, code in (
        ("code", spec.code, local.code),
        ("evaluation.code", spec.evaluation.code, local.evaluation_code),
    ):
        if wanted and not code:
            raise SpecError(Problem(field, "fork_from was trained with some; say which folder holds it now"))


def start_again_with(paths: list[Path]) -> NoReturn:
    """The same command, by the copy of Dal Segno at the first of `paths`."""
    inherited = os.environ.get("PYTHONPATH", "")
    if inherited.startswith(str(paths[0])):
        raise DalSegnoError(f"code: Python does not take Dal Segno from '{paths[0]}', so its trainer cannot run here")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*map(str, paths), inherited]))
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, "-P", "-m", "dalsegno", *sys.argv[1:]])


@contextmanager
def blaming_users() -> Iterator[None]:
    """An error in their code is shown by their files and lines."""
    try:
        yield
    except Exception as error:
        is_worded = isinstance(error, DalSegnoError)
        folders = [folder for folder in trusted_folders() if not (is_worded and (folder / "dalsegno").is_dir())]
        message, their_frames = in_users_terms(error, folders)
        if their_frames is None:
            raise
        if is_worded:
            raise DalSegnoError(message.replace(f"{type(error).__name__}: ", "", 1)) from None
        print(their_frames, end="", file=sys.stderr)
        raise DalSegnoError(message) from None


def _install(section: Any, role: str, left_out: list[Path], under: Path) -> InstalledCode | None:
    """Puts the digest in place of the folder."""
    if not isinstance(section, dict) or not isinstance(given := section.get("code"), str):
        return None
    if handed := os.environ.get(_HANDED_ON + role):
        content = Path(handed).read_bytes()
    elif is_digest(given):
        from ..client import Client

        with Client() as client:
            content = client.code_archive(given)
    else:
        earlier_runs = [path.parent for depth in ("*/", "*/*/") for path in Path(given).glob(depth + UNPACKED)]
        packed = pack(Path(given), [*left_out, *earlier_runs])
        for note in packed.notes if os.environ.get("RANK", "0") == "0" else []:
            errors.print(note, style="yellow")
        content = packed.content
    code = install_once(content, under)
    section["code"], os.environ[_HANDED_ON + role] = code.digest, str(code.archive)
    return code


def _can_be_set(name: Any, value: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and "\0" not in str(value)
