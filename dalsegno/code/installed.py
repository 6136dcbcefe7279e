"""Code that is ready to run on this machine."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel

from . import archives
from .packing import pack


class InstalledCode(BaseModel):
    digest: str
    archive: Path
    folder: Path  # where its processes work
    paths: list[Path]  # for imports, ahead of all others
    python: Path = Path(sys.executable)  # of its environment
    environment: str | None = None  # the digest of the packages that it requires; None if it has only the worker's
    packages: dict[str, str] = {}  # their versions
    site: Path | None = None  # holds those of them that differ from the worker's

    def variables(self, inherited: str | None = None) -> dict[str, str]:
        """For a new process of `python`. `inherited` is what else is to be on its `PYTHONPATH`."""
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, [*map(str, self.paths), inherited])),
            "PATH": os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)]),
        }


def install(content: bytes, digest: str, scratch: Path) -> InstalledCode:
    """A copy of an archive's code under `scratch`, with this Python's packages."""
    archives.unpack(content, folder := scratch / "code")
    folder.mkdir(parents=True, exist_ok=True)
    (archive := scratch / "code.tar").write_bytes(content)
    paths = archives.import_paths(folder, scratch / "trainer")
    return InstalledCode(digest=digest, archive=archive, folder=folder, paths=paths)


def install_folder(folder: Path, data: Collection[Path], scratch: Path) -> tuple[InstalledCode, list[str]]:
    """What a worker would be given of a folder, and notes on what it would not."""
    packed = pack(folder, data)
    return install(packed.content, packed.digest, scratch), packed.notes
