"""Opens the code that a model holds among its assets, under names that no other code in the process has."""

from __future__ import annotations

import builtins
import hashlib
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from dalsegno.code.tracebacks import in_users_terms
from dalsegno.errors import DalSegnoError, DataError
from dalsegno.settings import read_settings
from dalsegno.spec import METHODS, RunSpec
from dalsegno.spec.codecs import own_codec
from dalsegno.spec.options import validate
from dalsegno.spec.own_code import SCRIPT, is_own_method
from dalsegno.spec.registry import UntrustedCode, import_own
from dalsegno.storage.fetching import hold, install_once
from dalsegno.storage.model_folders import ASSETS, CODE, Manifest, read_manifest, release_spec
from dalsegno.storage.store import open_store

from ..identity import trainer_digest

_opened: dict[str, _PrivatePackage] = {}  # by digest: the code of the models that were opened with trust


class OtherTrainer(DalSegnoError):
    """A model's code is a copy of Dal Segno, and a process can hold only one. `paths` would import that one."""

    def __init__(self, message: str, paths: list[Path]) -> None:
        super().__init__(message)
        self.paths = paths


def stored_spec(folder: Path, trust_code: bool) -> RunSpec:
    """The spec of the model in a folder. If its class is a user's, this runs their code."""
    manifest = read_manifest(open_store(str(folder)))
    if manifest is None:
        return release_spec(str(folder))
    method, archive = manifest.spec["method"], folder / ASSETS / CODE
    if method == SCRIPT:
        raise DataError(
            "this is a script's checkpoint, which only that script can open; `dalsegno download` fetches it"
        )
    if not manifest.spec.get("code") and not is_own_method(method):
        return manifest.run_spec
    if not archive.is_file():
        raise DataError(f"'{archive}' is missing; it holds the code that this model was trained by")
    content = archive.read_bytes()
    if f"sha256:{hashlib.sha256(content).hexdigest()}" != manifest.spec["code"]:
        raise DataError(f"'{archive}' is not the code that this model was trained by; it has another digest")
    code = install_once(content, read_settings().cache_dir / "models")
    hold(code.archive.parent)
    is_edited = (code.paths[0] / "dalsegno").is_dir() and not _is_this_trainer(manifest)
    is_needed = is_own_method(method) or own_codec(manifest.spec) is not None
    if (is_edited or is_needed) and not trust_code:
        raise UntrustedCode(
            f"this model needs its author's code, which could do all that you can. Read it in '{code.folder}'; "
            "to run it, pass trust_code=True, or --trust-code"
        )
    if is_edited:
        advice = f"start Python with PYTHONPATH={code.paths[0]} to load it"
        raise OtherTrainer(f"this model was trained by an edited copy of Dal Segno; {advice}", code.paths)
    if is_needed and (code.digest not in _opened or _opened[code.digest].paths != list(code.paths)):
        _opened[code.digest] = _PrivatePackage(f"_dalsegno_code_{code.digest.removeprefix('sha256:')[:16]}", code.paths)
    if not is_own_method(method):
        return manifest.run_spec
    return validate(import_from(code.digest, method, "method").Spec, manifest.spec)


def import_from(digest: str | None, path: str, field: str) -> Any:
    """What `package.module:name` stands for in a run's code, be that an opened model's or this process's own."""
    if (package := _opened.get(digest or "")) is None:
        return import_own(path, field)
    module, _, name = path.partition(":")
    try:
        return getattr(package.module(module), name)
    except Exception as error:
        raise DalSegnoError(
            f"the model's code cannot be imported: {in_users_terms(error, package.paths)[0]}"
        ) from error


def _is_this_trainer(manifest: Manifest) -> bool:
    return manifest.provenance.digests.get("trainer") in [trainer_digest(one) for one in (None, *METHODS)]


class _PrivatePackage:
    """Its modules' `import` statements find each other inside it, be it in a function that is called much later."""

    def __init__(self, name: str, paths: Sequence[Path]) -> None:
        self._name, self.paths = name, list(paths)
        found = (path for folder in paths for path in folder.iterdir())
        self._own = {path.stem for path in found if _is_module(path)} - {"dalsegno", *sys.stdlib_module_names}
        self.builtins = vars(builtins) | {"__import__": self._import}
        root = ModuleSpec(name, None, is_package=True)
        root.submodule_search_locations = list(map(str, paths))
        sys.modules[name] = module_from_spec(root)
        sys.meta_path.insert(0, self)

    def module(self, name: str) -> ModuleType:
        return import_module(f"{self._name}.{name}" if name.partition(".")[0] in self._own else name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self._name}.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self.builtins)
        return spec

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level or (top := name.partition(".")[0]) not in self._own:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._name}.{top}"]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = own_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


def _is_module(path: Path) -> bool:
    if not path.is_dir() or (path / "__init__.py").is_file():
        return path.is_dir() or path.suffix == ".py"
    # As in Python, a bare folder gives way to an installed package of its name.
    return path.name.isidentifier() and not getattr(find_spec(path.name), "origin", None)
