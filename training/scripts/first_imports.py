"""Finds, before a device is taken, what would stop a script at its first lines. It never runs the training."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from dalsegno.errors import Problem, SpecError, suggest

from .process import entry_file

MOST_CHOICES = 20


def check_entry(field: str, name: str, folder: Path) -> None:
    """Raises SpecError if the file is missing, and else whatever its syntax or its first imports raise."""
    if not (file := entry_file(name, folder)):
        raise SpecError(_missing(field, folder, name))
    _try_imports(file, folder)


def _missing(field: str, folder: Path, name: str) -> Problem:
    files = sorted((path.relative_to(folder).as_posix() for path in folder.rglob("*.py")), key=len)
    advice = suggest(name, files) if files else "it holds no Python file"
    if advice.startswith("choose") and len(files) > MOST_CHOICES:
        advice = f"{suggest(name, files[:MOST_CHOICES])}, and others"
    return Problem(field, f"the code has no file '{name}'; {advice}")


def _try_imports(entry: Path, root: Path) -> None:
    statements = _parse(entry)
    path, here = list(sys.path), Path.cwd()
    sys.path.insert(0, str(entry.parent))
    os.chdir(root)
    try:
        _import(statements, entry, [entry.parent, root, root / "src"], {entry})
    finally:
        sys.path[:] = path
        os.chdir(here)


def _parse(file: Path) -> list[ast.stmt]:
    source = file.read_bytes()
    compile(source, str(file), "exec", dont_inherit=True)  # which finds more than parsing does
    return ast.parse(source, str(file)).body


def _import(statements: list[ast.stmt], file: Path, roots: list[Path], seen: set[Path]) -> None:
    """Runs the imports that a file begins with. Later ones may rest on what comes between, such as `sys.path`.

    A module of the user's is only read, and its own leading imports tried: running it might start the training.
    """
    for statement in takewhile(_is_preamble, statements):
        for single, module in _one_by_one(statement):
            if own := _own_file(module, roots):
                if own not in seen:
                    seen.add(own)
                    _import(_parse(own), own, roots, seen)
            elif not any((root / module.partition(".")[0]).is_dir() for root in roots):
                exec(compile(ast.Module([single], []), str(file), "exec", dont_inherit=True), {"__name__": file.stem})


def _is_preamble(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, ast.Import | ast.ImportFrom)


def _one_by_one(statement: ast.stmt) -> Iterator[tuple[ast.stmt, str]]:
    if isinstance(statement, ast.Import):
        yield from ((ast.copy_location(ast.Import([alias]), statement), alias.name) for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
        yield statement, statement.module


def _own_file(module: str, roots: list[Path]) -> Path | None:
    stem = module.replace(".", "/")
    places = (root / name for root in roots for name in (f"{stem}/__init__.py", f"{stem}.py"))
    return next((place for place in places if place.is_file()), None)
