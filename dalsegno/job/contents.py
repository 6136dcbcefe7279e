"""What a rank has left in its folder of a checkpoint."""

from __future__ import annotations

import shutil
import uuid
from pathlib import Path

FILES = "files"  # the folder of a checkpoint that holds the script's own, so that these may have any names
MOST_ENTRIES = 2000  # from one rank
LONGEST_PATH = 500  # bytes


def list_entries(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its files and its empty folders. Links become copies, since what they lead to may yet change."""
    if not folder.is_dir():
        raise FileNotFoundError("job.checkpoint: its folder has been removed; write into the folder that it gives")
    files: list[str] = []
    empty: list[str] = []
    waiting = list(folder.iterdir())
    while waiting:
        path = waiting.pop()
        name = path.relative_to(folder).as_posix()
        _check(path, name)
        if path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1):
            _unshare(path, name)
        if path.is_file():
            files.append(name)
        elif inside := list(path.iterdir()):
            waiting += inside
        else:
            empty.append(name)
        if len(files) + len(empty) > MOST_ENTRIES:
            raise ValueError(f"job.checkpoint: a rank may write {MOST_ENTRIES:,} files; put them in an archive")
    return sorted(files), sorted(empty)


def check_order(step: int, newest: int) -> None:
    if step < newest:
        raise ValueError(
            f"job.checkpoint: step {step} lies before step {newest}, which is already saved; "
            "steps must rise, so go on from the one in job.restore()"
        )


def repeat_notice(step: int) -> str:
    return f"step {step} is saved again; its first checkpoint is kept, and the second discarded"


def is_storable(name: str) -> bool:
    return name.isprintable() and "\\" not in name and len(name.encode()) <= LONGEST_PATH


def _check(path: Path, name: str) -> None:
    if not is_storable(name):
        rule = f"up to {LONGEST_PATH} bytes of printable characters, and no backslash"
        raise ValueError(f"job.checkpoint: the name {name!r:.80} cannot be stored; use {rule}")
    if not path.is_file() and not path.is_dir():
        raise ValueError(f"job.checkpoint: '{name}' is a link to nothing, or neither a file nor a folder")


def _unshare(path: Path, name: str) -> None:
    copy = path.with_name(uuid.uuid4().hex)
    if path.is_file():
        shutil.copyfile(path, copy)
    elif path.parent.resolve().is_relative_to(path.resolve()):
        raise ValueError(f"job.checkpoint: '{name}' is a link to a folder that holds it")
    else:
        shutil.copytree(path, copy)
    path.unlink()
    copy.rename(path)
