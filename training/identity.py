"""What a result was computed by: the trainer's source, a user's code, and the packages that they stand on."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections.abc import Iterable, Mapping
from fnmatch import fnmatch
from functools import cache
from importlib import metadata

import dalsegno
from dalsegno.code.installed import InstalledCode
from dalsegno.spec import METHODS, RunSpec
from dalsegno.storage.model_folders import Manifest, Provenance

from .source import TEXTS

_IMPORT = re.compile(rb"^ *(?:from (\w+)[\w.]* import |import (\w+))", re.MULTILINE)
_DISTRIBUTIONS = {"PIL": "pillow", "ruamel": "ruamel.yaml"}  # that are not named as their modules are
_LISTED_FILES = 10
_imported: dict[str, dict[str, str]] = {}  # by module, since an upgrade does not change what is in memory
_installed: dict[str, InstalledCode] = {}  # by digest


def note_installed(*codes: InstalledCode | None) -> None:
    """A spec names its code by digest, and only this says which packages that was given."""
    _installed.update({code.digest: code for code in codes if code})


def builtin_of(spec: RunSpec) -> str | None:
    """The built-in that a spec's method is, or is a subclass of."""
    modules = {kind.__module__ for kind in type(spec).__mro__}
    return next((method for method in METHODS if f"dalsegno.training.methods.{method}.spec" in modules), None)


def own_digests(spec: RunSpec) -> dict[str, str]:
    """Of a user's code, and of the packages that it requires."""
    installed = _installed.get(spec.code or "")
    digests = {"code": spec.code, "environment": installed.environment if installed else None}
    return {name: digest for name, digest in digests.items() if digest}


def scorers_digests(spec: RunSpec) -> list[str | None]:
    installed = _installed.get(spec.evaluation.code or "")
    return [spec.evaluation.code, installed.environment if installed else None]


def digests_of(spec: RunSpec) -> dict[str, str]:
    return {"trainer": trainer_digest(builtin_of(spec))} | own_digests(spec)


def versions_of(spec: RunSpec) -> dict[str, str]:
    installed = _installed.get(spec.code or "")
    required = {_normalized(name): version for name, version in (installed.packages if installed else {}).items()}
    return package_versions(builtin_of(spec)) | dict(sorted(required.items()))


def source_files(method: str | None) -> dict[str, str]:
    """A short hash of each file that a rank of this method may run."""
    return {name: _hash(text)[:12] for name, text in TEXTS.items() if _method_of(name) in (None, method)}


def trainer_digest(method: str | None) -> str:
    return _hash(json.dumps({name: _hash(TEXTS[name]) for name in source_files(method)}, sort_keys=True).encode())


def package_versions(method: str | None) -> dict[str, str]:
    """Of each installed package that the source imports, and of all that those require."""
    on_disk, modules = cache(_distribution), _modules(source_files(method))
    versions: dict[str, str] = {}
    for module in modules:
        if module not in _imported:
            found: dict[str, str] = {}
            waiting = [module]
            while waiting:
                name = _normalized(waiting.pop())
                if name not in found and (installed := on_disk(name)):
                    found[name] = installed[0]
                    waiting += installed[1]
            versions |= found
            if module in sys.modules:
                _imported[module] = found
    for module in reversed(_imported):
        if module in modules:
            versions |= _imported[module]
    return {"dalsegno": dalsegno.__version__} | dict(sorted(versions.items()))


def preparation_digest(method: str | None, patterns: Iterable[str]) -> str:
    """Of the files that match, and the versions of the packages that they import themselves.

    torch and NumPy are left out. They change only the rounding, as the device does, and data is often prepared on
    other nodes than those that train.
    """
    patterns = [folder + pattern for pattern in patterns for folder in ("training/", f"training/methods/{method}/")]
    files = {name: short for name, short in source_files(method).items() if any(fnmatch(name, p) for p in patterns)}
    used = {_normalized(module) for module in _modules(files)} - {"torch", "numpy"}
    versions = {name: version for name, version in package_versions(method).items() if name in used}
    return _hash(json.dumps([files, versions], sort_keys=True).encode())


def changes_since(before: Manifest, sources: Mapping[str, str], now: Provenance) -> str | None:
    """How the code and packages of this process differ from those that wrote a checkpoint, in words."""
    old, versions, changes = before.provenance.versions, now.versions, []
    for name in ("code", "environment"):
        was, became = (one.digests.get(name, "none")[:19] for one in (before.provenance, now))
        if was != became:
            changes.append(f"the run's {name} changed from {was} to {became}")
    is_recorded = "trainer" in before.provenance.digests
    if not is_recorded:
        changes.append("its trainer kept no digest of its source, so the code may differ")
    elif files := _differing(before.sources, sources, {*before.sources, *sources}):
        more = f" and {len(files) - _LISTED_FILES} more" if len(files) > _LISTED_FILES else ""
        changes.append(f"the trainer's source changed in {', '.join(files[:_LISTED_FILES])}{more}")
    if packages := _differing(old, versions, {*old, *versions} if is_recorded else old):
        moves = (f"{name} {old.get(name, 'absent')} to {versions.get(name, 'absent')}" for name in packages)
        changes.append(f"packages changed: {', '.join(moves)}")
    return "; ".join(changes) or None


def _differing(old: Mapping[str, str], new: Mapping[str, str], names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if old.get(name) != new.get(name))


def _hash(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


def _method_of(file: str) -> str | None:
    for method in METHODS:
        if file.startswith(f"training/methods/{method}/"):
            return method
    return None


def _modules(files: Iterable[str]) -> list[str]:
    """The top-level modules of others that these files import, be it inside a function."""
    names = {b"".join(match).decode() for file in files for match in _IMPORT.findall(TEXTS[file])}
    return sorted(name for name in names - sys.stdlib_module_names - {"dalsegno"} if not name.startswith("mypy_"))


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", _DISTRIBUTIONS.get(name, name)).lower()


def _distribution(name: str) -> tuple[str, list[str]] | None:
    """Its version and what it always requires, if it is installed."""
    try:
        about = metadata.metadata(name)
    except metadata.PackageNotFoundError:
        return None
    needed = (line for line in about.get_all("Requires-Dist", []) if not re.search(r"extra *==", line))
    return about["Version"], [re.split(r"[^\w.-]", line)[0] for line in needed]
