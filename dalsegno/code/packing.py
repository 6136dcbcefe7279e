"""Packs a folder into an archive. The same files give the same bytes, whenever and wherever they are packed."""

from __future__ import annotations

import hashlib
import io
import os
import re
import subprocess
import tarfile
from collections.abc import Collection, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from ..errors import DalSegnoError
from .archives import MOST_BYTES, MOST_FILES

_CACHES = ("__pycache__", ".git", ".hg", ".svn", ".*_cache", ".tox", ".nox", ".ipynb_checkpoints", "node_modules")
_JUNK = (*_CACHES, "*.egg-info", "*.pyc", ".DS_Store", "._*", "Thumbs.db")
_KEY_FILES = (".env", ".env.*", "*.env", ".envrc", ".netrc", ".pypirc", ".git-credentials", "*.p12", "*.pfx")
_KEY_FOLDERS = {".ssh", ".aws", ".gnupg"}
_PRIVATE_KEY = re.compile(rb'\A\s*(.*"private_key": *")?-----BEGIN [A-Z ]*PRIVATE KEY', re.DOTALL)
_NAMED = 5  # files in a message


class Packed(NamedTuple):
    content: bytes
    commit: str | None
    is_dirty: bool
    notes: list[str]  # on what was left out

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(self.content).hexdigest()}"


def pack(folder: Path, data: Collection[Path] = ()) -> Packed:
    """Git's tracked and unignored files, or else all but caches and environments. `data` is left out of both."""
    if not folder.is_dir():
        raise DalSegnoError(f"code: '{folder}' is not a folder")
    folder = folder.resolve()
    left_out = [path for path in map(Path.resolve, data) if not folder.is_relative_to(path)]
    listed = _git_files(folder)
    files, keys, links = list[str](), list[str](), list[str]()
    for name in sorted(set(_walk(folder, left_out) if listed is None else listed)):
        path = folder / name
        if _is_junk(name) or any(path.is_relative_to(place) for place in left_out):
            continue
        if path.is_symlink() and (path.is_dir() or not path.resolve().is_relative_to(folder)):
            links.append(name)
        elif path.is_file():
            (keys if _is_key(name, path) else files).append(name)
    _refuse_if_large(folder, files)
    notes = [f"code: left out {_some(keys)}, since it may hold keys; use `dalsegno secrets set`"] * bool(keys)
    notes += [f"code: left out {_some(links)}: a link to a folder, or out of the code's"] * bool(links)
    commit = _git(folder, "rev-parse", "HEAD") if listed is not None else None
    is_dirty = bool(commit and _git(folder, "status", "--porcelain", "--", "."))
    return Packed(_archive(folder, files), commit and commit.strip(), is_dirty, notes)


def _git(folder: Path, *words: str) -> str | None:
    try:
        done = subprocess.run(["git", *words], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(done.stdout)


def _git_files(folder: Path) -> list[str] | None:
    """None outside a repository, and in a folder that one ignores whole."""
    listed = (_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard") or "").split("\0")[:-1]
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in listed if name.endswith("/pyvenv.cfg"))
    names = []
    for name in (name.rstrip("/") for name in listed if not name.startswith(environments)):
        if (folder / name / ".git").exists():  # a submodule
            names += [f"{name}/{inner}" for inner in _git_files(folder / name) or ()]
        else:
            names.append(name)
    return names or None


def _walk(folder: Path, left_out: Collection[Path]) -> Iterator[str]:
    def is_wanted(path: Path) -> bool:
        is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").is_dir()
        return not (is_environment or (path / "CACHEDIR.TAG").exists() or _is_junk(path.name) or path in left_out)

    for here, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if is_wanted(Path(here, name))]
        links = [name for name in folders if Path(here, name).is_symlink()]
        yield from (Path(here, name).relative_to(folder).as_posix() for name in (*names, *links))


def _is_junk(name: str) -> bool:
    return any(fnmatch(part, pattern) for part in name.split("/") for pattern in _JUNK)


def _is_key(name: str, path: Path) -> bool:
    *folders, last = name.split("/")
    if _KEY_FOLDERS.intersection(folders) or any(fnmatch(last, pattern) for pattern in _KEY_FILES):
        return not last.endswith((".example", ".sample", ".template"))
    with path.open("rb") as file:
        return path.suffix != ".py" and bool(_PRIVATE_KEY.match(file.read(1024)))


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def _refuse_if_large(folder: Path, files: list[str]) -> None:
    if not files:
        raise DalSegnoError(f"code: '{folder}' holds no files")
    sizes = {name: (folder / name).stat().st_size for name in files}
    total = sum(size + 3 * tarfile.BLOCKSIZE for size in sizes.values()) + tarfile.RECORDSIZE
    if total > MOST_BYTES or len(files) > MOST_FILES:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_NAMED]
        raise DalSegnoError(
            f"code: '{folder}' holds {len(files):,} files of {total / 2**20:,.1f} MiB, and the limit is "
            f"{MOST_FILES:,} of {MOST_BYTES >> 20} MiB. Move away what is no code, or have git ignore it. The largest:"
            + "".join(f"\n  {sizes[name] / 2**20:8,.1f} MiB  {name}" for name in largest)
        )


def _archive(folder: Path, files: list[str]) -> bytes:
    """Not compressed, since that would make the digest depend on zlib's version."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name in files:
            member, text = tarfile.TarInfo(name), (folder / name).read_bytes()
            member.size, member.mode = len(text), 0o755 if (folder / name).stat().st_mode & 0o100 else 0o644
            archive.addfile(member, io.BytesIO(text))
    return content.getvalue()
