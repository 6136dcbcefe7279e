"""The types of the fields with which a spec names users' code, and what that is given."""

from __future__ import annotations

import posixpath
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from .options import spelled

SCRIPT = "script"  # the method of a run that trains with its own loop
# Set for each rank by the worker or by torchrun.
_RESERVED = re.compile(
    r"DALSEGNO_.*|TORCHELASTIC_.*|(LOCAL_|GROUP_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|CUDA_VISIBLE_DEVICES"
)


def is_own_method(method: Any) -> bool:
    return isinstance(method, str) and ":" in method


def is_digest(code: str) -> bool:
    return bool(re.fullmatch(r"sha256:[0-9a-f]{64}", code))


def _digest(value: str) -> str:
    if not is_digest(value):
        raise ValueError(f"'{value:.80}' is no uploaded code; `dalsegno submit` packs a folder and puts sha256:… here")
    return value


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        raise ValueError(f"'{name:.100}' is no variable's name; use up to 100 letters, digits and '_'")
    if _RESERVED.fullmatch(name):
        raise ValueError(f"{name} is set for each rank when it starts, so it cannot be given")
    return name


def _as_text(value: Any) -> Any:
    """A switch has several spellings, and programs differ in which they take."""
    if isinstance(value, bool):
        raise ValueError(f'should be text; put it in quotes, as "{str(value).lower()}"')
    if isinstance(value, str) and "\0" in value:
        raise ValueError("holds a NUL character")
    return str(value) if isinstance(value, int | float) else value


def _inside(path: str) -> str:
    path = posixpath.normpath(path.replace("\\", "/"))
    if path.startswith("/") or path.split("/")[0] == ".." or "\0" in path:
        raise ValueError(f"'{path}' should be a file in the code's folder, named from there")
    return path


CodeDigest = Annotated[str, AfterValidator(_digest)]
FileInCode = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_inside)]
ImportPath = Annotated[
    str, spelled(r"^\w+(\.\w+)*:\w+$", "MODULE:NAME, such as package.module:name"), Field(max_length=200)
]
Variable = Annotated[str, AfterValidator(_variable)]
Text = Annotated[str, Field(max_length=10_000), BeforeValidator(_as_text)]
