"""Virtual environments for users' code, on top of the worker's own packages.

uv is shown the worker's packages as if they were installed there, by their metadata alone. So it fetches only
what is missing or must be another version, and never torch.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from filelock import FileLock
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from dalsegno.errors import DalSegnoError, DataError
from dalsegno.storage.fetching import evict
from dalsegno.storage.store import replacing

from . import requirements
from .requirements import Requirement

BUILD_SECONDS = 1800
_THE_WORKERS = ("torch", "dalsegno")  # which no requirement may replace
_WITH_TORCH = re.compile(r"nvidia-(?!ml-py).*|cuda-.*|(pytorch-)?triton.*")  # these differ with the node's hardware
_STAND_IN = "dalsegno-worker"


class Environment(NamedTuple):
    packages: list[str]  # all that the code needs, pinned
    folder: Path | None = None  # None if it needs nothing

    @property
    def digest(self) -> str | None:
        return _digest(self.packages) if self.packages else None


def site_of(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": folder}))


class Environments:
    """Each is built once on a node, whichever worker or thread asks."""

    def __init__(self, folder: Path, bound_gb: float) -> None:
        self._built, self._scratch, self._bound_gb = folder / "built", folder / "scratch", bound_gb

    @contextmanager
    def held(self, code: Path, digest: str, packages: list[str] | None) -> Iterator[Environment]:
        """The environment of these pinned packages, or else of the code's requirements. It is not evicted meanwhile."""
        environment = self._find_or_build(code.resolve(), digest, packages)
        if environment.folder is None:
            yield environment
            return
        handle = os.open(environment.folder, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_SH)
            yield environment
        finally:
            os.close(handle)

    def _find_or_build(self, code: Path, digest: str, packages: list[str] | None) -> Environment:
        lines = requirements.read(code, partial(_uv, code)) if packages != [] else []
        if all(line.is_option for line in lines):
            return Environment([])
        # What is installed from among the code's own files changes with them.
        inner = digest if any(re.search(r"(^|[ =@])(\.\.?/|file:)|\.whl$", line.text) for line in lines) else None
        self._scratch.mkdir(parents=True, exist_ok=True)
        noted = self._scratch / f"{self._key([line.text for line in lines], inner)}.json"
        with FileLock(noted.with_suffix(".lock")):
            if packages is None and noted.exists():
                packages = json.loads(noted.read_text())
            if packages is None or not (self._built / self._key(packages, inner)).exists():
                packages = self._build(code, lines, packages, inner)
                with replacing(noted) as scratch:
                    scratch.write_text(json.dumps(packages))
            os.utime(folder := self._built / self._key(packages, inner))
        return Environment(packages, folder)

    def _build(self, code: Path, lines: list[Requirement], pinned: list[str] | None, inner: str | None) -> list[str]:
        with TemporaryDirectory(dir=self._scratch) as name:
            folder, wanted, fixed = (Path(name, part) for part in ("environment", "wanted.txt", "fixed.txt"))
            _uv(code, "venv", "--relocatable", "--no-project", "--python", sys.executable, folder)
            self._add_stand_ins(site_of(folder))
            texts = [line.text for line in lines if line.is_option or pinned is None] + (pinned or [])
            wanted.write_text("\n".join(_from(code, text) for text in texts))
            fixed.write_text("\n".join(f"{name}=={self._own[name].version}" for name in _THE_WORKERS))
            how = ["--exact", "--constraint", fixed] if pinned is None else ["--no-deps"]
            try:
                _uv(code, "pip", "install", "--compile-bytecode", "--python", folder, "--requirement", wanted, *how)
            except DalSegnoError as error:
                raise DataError(self._explain(str(error), lines)) from None
            packages = _pins(site_of(folder), code) if pinned is None else pinned
            _swap_stand_ins_for_the_real(site_of(folder))
            self._built.mkdir(exist_ok=True)
            if not (target := self._built / self._key(packages, inner)).exists():
                folder.rename(target)
        evict(self._built, self._bound_gb)
        return packages

    @cached_property
    def _own(self) -> dict[str, metadata.Distribution]:
        found = [one for one in metadata.distributions() if one.name]
        return {canonicalize_name(one.name): one for one in reversed(found)}

    @cached_property
    def _base(self) -> str:
        return _digest([sys.executable, sys.version, sorted((name, one.version) for name, one in self._own.items())])

    def _key(self, texts: list[str], inner: str | None) -> str:
        return _digest([texts, inner, self._base])[:24]

    def _add_stand_ins(self, packages: Path) -> None:
        for name, real in self._own.items():
            (folder := packages / f"{name.replace('-', '_')}-{real.version}.dist-info").mkdir()
            files = {"METADATA": real.read_text("METADATA") or real.read_text("PKG-INFO") or "", "INSTALLER": _STAND_IN}
            files["RECORD"] = "".join(f"{folder.name}/{file},,\n" for file in (*files, "RECORD"))
            for file, text in files.items():
                (folder / file).write_text(text, "utf-8")

    def _explain(self, said: str, lines: list[Requirement]) -> str:
        """uv's words, after the user's line that they name first."""

        def mention(line: Requirement) -> int:
            name = re.split(r"[^\w./-]", line.text)[0]
            found = name and re.search(
                rf"(?<![\w-])({re.escape(name)}|{re.escape(canonicalize_name(name))})(?![\w-])", said
            )
            return found.start() if found else len(said)

        line = min(lines, key=mention)
        where = f"{line.where}: '{line.text}'" if mention(line) < len(said) else line.where.partition(",")[0]
        for name in _THE_WORKERS:
            if f"{name}=={(version := self._own[name].version)}" in said:
                return f"{where} would replace the worker's {name} {version}; allow that version. {said}"
        return f"{where} cannot be installed. {said}"


def _uv(folder: Path, *words: str | Path) -> str:
    """A package's build runs its author's code, so it gets none of the worker's settings."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("DALSEGNO_")}
    variables |= {"UV_NO_CACHE": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1", "NO_COLOR": "1"}
    command = [find_uv_bin(), *map(str, words)]
    try:
        done = subprocess.run(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=BUILD_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise DalSegnoError(f"uv did not finish within {BUILD_SECONDS // 60} minutes") from None
    if done.returncode:
        said = re.sub(r"^Using .*|[│├╰─▶×]", " ", done.stderr.decode(errors="replace"), flags=re.MULTILINE)
        raise DalSegnoError("uv: " + " ".join(said.split())[-2000:])
    return done.stdout.decode()


def _from(code: Path, text: str) -> str:
    """uv takes the paths of options from the file that holds them, and ours lies elsewhere."""
    found = re.fullmatch(r"(-f|--find-links|-c|--constraint)[ =]+([^:]+)", text)
    return f"{found[1]} {(code / found[2]).as_uri()}" if found else text


def _pins(packages: Path, code: Path) -> list[str]:
    pins = []
    for one in metadata.distributions(path=[str(packages)]):
        name, source = canonicalize_name(one.name), json.loads(one.read_text("direct_url.json") or "null")
        if name in _THE_WORKERS or _WITH_TORCH.fullmatch(name):
            continue
        if source is None:
            pins.append(f"{name}=={one.version}")
            continue
        url, path = source["url"], Path(unquote(urlsplit(source["url"]).path))
        if vcs := source.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        elif url.startswith("file:") and path.is_relative_to(code):
            url = f"./{path.relative_to(code)}"
        pins.append(f"{name} @ {url}" + (f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""))
    return sorted(pins)


def _swap_stand_ins_for_the_real(packages: Path) -> None:
    for installer in list(packages.glob("*.dist-info/INSTALLER")):
        if installer.read_text() == _STAND_IN:
            shutil.rmtree(installer.parent)
    own = [folder for folder in (site.getusersitepackages(), *site.getsitepackages()) if folder in sys.path]
    (packages / "zz-worker.pth").write_text("".join(f"import site; site.addsitedir({folder!r})\n" for folder in own))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
