"""From an earlier run to the spec of a new one."""

from __future__ import annotations

from sqlalchemy.orm import Session

from dalsegno.documents import merge
from dalsegno.schemas import Draft
from dalsegno.storage.locations import is_absolute

from ..checkpoints import checkpoints, finals
from ..db.tables import Job
from ..errors import NotFound
from . import checks, forecasts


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
    return Draft(spec=spec, warnings=warnings)


def _is_gone(session: Session, ref: str | None) -> bool:
    if not ref or is_absolute(ref) or finals.find(session, ref):
        return False
    try:
        checkpoints.find(session, ref)
    except NotFound:
        return True
    return False
