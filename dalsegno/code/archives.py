"""Reads an archive of code. It holds plain files and nothing else, so none can lead out of its folder."""

from __future__ import annotations

import io
import shutil
import tarfile
from pathlib import Path, PurePosixPath

from ..errors import DataError

MOST_BYTES, MOST_FILES = 32 << 20, 10_000


def store_key(digest: str) -> str:
    return f"code/{digest.removeprefix('sha256:')}.tar"


def read(content: bytes) -> dict[str, tuple[bytes, bool]]:
    """Each file's bytes, and whether it is executable."""
    files: dict[str, tuple[bytes, bool]] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            for member in (member for member in archive if not member.isdir()):
                path = PurePosixPath(member.name)
                if path.is_absolute() or ".." in path.parts or not path.name or "\0" in member.name:
                    raise DataError(f"code: {member.name!r:.200} leads out of the archive's folder")
                if not member.isreg() or member.issparse():
                    raise DataError(f"code: {member.name!r:.200} is a link or another special file; pack plain ones")
                if len(files) == MOST_FILES:
                    raise DataError(f"code: an archive may hold {MOST_FILES:,} files")
                text = content[member.offset_data : member.offset_data + member.size]
                files[str(path)] = text, bool(member.mode & 0o100)
    except tarfile.TarError as error:
        raise DataError(f"code: this is no uncompressed tar archive ({error})") from None
    if both := next((name for name in files if any(str(up) in files for up in PurePosixPath(name).parents)), None):
        raise DataError(f"code: {both!r:.200} lies in a folder that is also a file")
    return files


def unpack(content: bytes, folder: Path) -> None:
    for name, (text, is_executable) in read(content).items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
        path.chmod(0o755 if is_executable else 0o644)


def is_checkout(folder: Path) -> bool:
    """Whether it is a copy of Dal Segno itself."""
    return (folder / "dalsegno/__init__.py").is_file() and (folder / "training/engine/loop.py").is_file()


def import_paths(folder: Path, scratch: Path) -> list[Path]:
    """Where its modules are found. A checkout's trainer is laid out in `scratch`, as it would be installed."""
    paths = [folder, *([folder / "src"] if (folder / "src").is_dir() else [])]
    if not is_checkout(folder):
        return paths
    if not (folder / "training/launch/describe.py").is_file():
        raise DataError("code: this copy of Dal Segno is too old to run under a worker; bring it up to date")
    for source, target in (("dalsegno", "dalsegno"), ("training", "dalsegno/training")):
        shutil.copytree(folder / source, scratch / target, dirs_exist_ok=True)
    return [scratch, *paths]
