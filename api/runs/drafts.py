"""Specs that are still being written: how one follows from an earlier run, and whether its code has its files."""

from __future__ import annotations

from typing import Any

from sqlalchemy.orm import Session

from dalsegno.documents import flatten, merge
from dalsegno.errors import Problem, SpecError, suggest
from dalsegno.schemas import Draft
from dalsegno.spec import RunSpec, forks, resolve, script
from dalsegno.storage.locations import is_absolute
from dalsegno.storage.store import Store

from ..checkpoints import checkpoints, finals
from ..code import contents
from ..db.tables import Job
from ..errors import NotFound
from . import checks, forecasts

MOST_SUGGESTED = 20


def of_run(session: Session, run: Job) -> Draft:
    """Without the checkpoints that have been deleted since, and without what makes sense only beside them."""
    # A spec that its own code never resolved holds mere stand-ins for that code's defaults.
    is_provisional = forecasts.is_unresolved(run) and not run.spec.get("fork_from")
    spec, warnings = checks.as_submitted(run) if is_provisional else run.spec, []
    if _is_gone(session, ref := spec.get("fork_from")):
        spec = merge(spec, {"fork_from": None})
        warnings.append(f"fork_from: {ref} is no longer stored, so the new run begins at step 0")
    if not spec.get("fork_from") and _is_gone(session, ref := spec.get("init_from")):
        spec = merge(spec, {"init_from": None, "init_weights": "raw"})
        warnings.append(f"init_from: {ref} is no longer stored, so the weights are random unless you name another")
    if _is_gone(session, ref := (spec.get("evaluation") or {}).get("baseline")):
        spec = merge(spec, {"evaluation": {"baseline": None}})
        warnings.append(f"evaluation.baseline: {ref} is no longer stored; name another, or nothing is compared")
    return Draft(spec=_without_derived(spec), warnings=warnings)


def require_entries(store: Store, spec: RunSpec) -> None:
    """The files that a script's spec names. A module may come with a package, which only a worker can tell."""
    if not isinstance(spec, script.Spec):
        return
    for field, entry, code in (
        ("script.entry", spec.script.entry, spec.code),
        ("evaluation.entry", spec.evaluation.entry, spec.evaluation.code or spec.code),
    ):
        if entry and code and entry.endswith(".py") and entry not in (files := contents.files(store, code)):
            shortest = sorted((path for path in files if path.endswith(".py")), key=len)[:MOST_SUGGESTED]
            advice = suggest(entry, shortest) if shortest else "it holds no Python file"
            raise SpecError(Problem(field, f"the code has no file '{entry}'; {advice}"))


def _without_derived(document: dict[str, Any]) -> dict[str, Any]:
    """Stated, a value that only followed from others would stay as it is when those are changed."""
    if document.get("fork_from") or ":" in document["method"]:
        return document  # the parent would fill the gaps, or a class that the API does not import
    try:
        spec = resolve(document).spec
    except SpecError:
        return document
    document = dict(document)
    for field in flatten(spec.derived()).keys() - flatten(forks.as_chosen(spec)).keys():
        section, _, key = field.partition(".")
        document[section] = {name: value for name, value in document.get(section, {}).items() if name != key}
    return document


def _is_gone(session: Session, ref: str | None) -> bool:
    if not ref or is_absolute(ref) or finals.find(session, ref):
        return False
    try:
        checkpoints.find(session, ref)
    except NotFound:
        return True
    return False
