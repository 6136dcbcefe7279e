"""What `dalsegno init` writes: generated data in a method's real formats, and specs that train on it."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

from dalsegno.documents import merge, to_yaml
from dalsegno.errors import DalSegnoError
from dalsegno.spec import spec_class
from dalsegno.spec.registry import part_of

_WITH_CODE = {"method": ".own.starter", "script": ".scripts.starter"}


def write_starter(method: str, folder: Path) -> list[Path]:
    """Returns the spec files. Each one after the first takes the one before it as `init_from`."""
    summary = "" if method in _WITH_CODE else spec_class(method).summary
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DalSegnoError(f"'{folder}' already exists and is not empty; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    if method in _WITH_CODE:
        import_module(_WITH_CODE[method], __package__).write(folder)
        return [folder / "run.yaml"]
    specs = part_of(method, "synthetic").write(folder)
    for name, own in specs.items():
        spec = merge({"name": None, "method": method, "preset": "tiny"}, own, {"resources": {"processes_per_node": 2}})
        (folder / name).write_text(
            f"# {summary}\n# See every option with: dalsegno submit {name} --dry-run\n{to_yaml(spec)}"
        )
    return [folder / name for name in specs]
