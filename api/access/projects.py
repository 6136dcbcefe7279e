"""Projects' rules. Until an admin sets some, a project is only a word that groups runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from dalsegno import schemas
from dalsegno.errors import Problem, SpecError

from ..accounts import audit
from ..db.tables import Attempt, Checkpoint, Hold, Job, ListeningTest, Node, Project, Search, Token
from ..errors import Forbidden
from .auth import Holder

OTHERS = "*"  # the name of the rules that hold wherever a project has none of that kind
_RULES = select(Project.members, Project.max_priority).where(Project.name.in_([bindparam("name"), OTHERS]))
_RULES = _RULES.order_by(Project.name == OTHERS)


def _rule(session: Session, name: str, column: InstrumentedAttribute[Any]) -> Any:
    stated = (getattr(row, column.key) for row in session.execute(_RULES, {"name": name}))
    return next((value for value in stated if value is not None), None)


def require_member(session: Session, who: Holder, project: str | None, advice: str = "") -> None:
    members = _rule(session, project, Project.members) if project and who.role != "admin" else None
    if members is not None and who.name not in members:
        ask = advice or "`dalsegno projects` lists who may work where"
        raise Forbidden(f"{who.name} is not a member of the project '{project}'; {ask}")


def require_priority(session: Session, project: str | None, priority: int) -> None:
    """The scheduler holds every job to the cap. One that asks for more than the default is also told."""
    cap = _rule(session, project, Project.max_priority) if project and priority > 0 else None
    if cap is not None and priority > cap:
        raise SpecError(Problem("resources.priority", f"the project '{project}' allows at most {cap}"))


def slips(session: Session, project: str) -> list[Problem]:
    """A misspelt project would land outside its team's quota and accounts."""
    known = list(session.scalars(select(Project.name)))
    meant = None if project in known else _lookalike(project, known)
    return [Problem("project", f"'{project}' has no rules, and '{meant}' has; did you mean that?")] if meant else []


def _lookalike(name: str, others: Iterable[str]) -> str | None:
    plain = {other.strip().casefold(): other for other in others if other != name}
    return next((plain[one] for one in get_close_matches(name.strip().casefold(), plain, 1, 0.8)), None)


def project_of(session: Session, checkpoint: Checkpoint) -> str | None:
    return session.scalar(select(Job.project).where(Job.id == checkpoint.run_id))


def permit(
    session: Session, who: Holder, verb: str, subject: Job | Search | Checkpoint | ListeningTest, /, **details: Any
) -> None:
    """Refuse a change that is not the caller's to make, or else enter it into the audit log."""
    if isinstance(subject, Checkpoint):
        kind, project = "checkpoint", project_of(session, subject)
        details = {"run": subject.run_id, "step": subject.step} | details
    else:
        kind = subject.kind if isinstance(subject, Job) else "search" if isinstance(subject, Search) else "listening"
        project = subject.project
        details = {"name": subject.name, "owner": subject.owner} | details
    own = "give your own with --project" if (kind, verb) == ("evaluation", "submit") else ""
    require_member(session, who, project, own)
    audit.record(session, who, f"{kind}.{verb}", subject.id, project, **details)


def configure(session: Session, who: Holder, name: str, changes: schemas.ProjectRules) -> None:
    if name == OTHERS and changes.quota:
        raise SpecError(Problem("quota", f"'{OTHERS}' stands for any number of projects, so it cannot have one"))
    project, given = session.get(Project, name) or Project(name=name), changes.model_dump(exclude_unset=True)
    before = {field: getattr(project, field) for field in given}
    for field, value in given.items():
        setattr(project, field, sorted(set(value)) if isinstance(value, list) else value)
    session.add(project)
    audit.record(session, who, "project.set", name, name, before=before, to=given)


def overview(session: Session) -> list[schemas.Project]:
    """Those that have rules, and those that have jobs."""
    rules = {one.name: one for one in session.scalars(select(Project))}
    holds = select(Job.project, func.count()).select_from(Hold).join(Attempt).join(Job).group_by(Job.project)
    held = Counter(dict(session.execute(holds.where(Attempt.ended_at.is_(None))).all()))  # and not those of a lost node
    queued = select(Job.project, func.count().filter(Job.state == "queued")).group_by(Job.project)
    waiting = {name: count for name, count in session.execute(queued) if name}
    warnings = _doubts(session, list(rules.values()))

    def rule(name: str, field: str) -> Any:
        stated = (getattr(rules[one], field) for one in (name, OTHERS) if one in rules)
        return next((value for value in stated if value is not None), None)

    return [
        schemas.Project(
            name=name,
            quota=rule(name, "quota"),
            max_priority=rule(name, "max_priority"),
            members=rule(name, "members"),
            has_rules=name in rules,
            held=held[name],
            waiting=waiting.get(name, 0),
            warnings=warnings.get(name, []),
        )
        for name in sorted({*rules, *waiting})
    ]


def _doubts(session: Session, projects: list[Project]) -> dict[str, list[str]]:
    known = set(session.scalars(select(Token.name).filter_by(revoked_at=None)))
    gpus, slots = session.execute(
        select(func.sum(Node.gpus), func.sum(Node.slots)).where(Node.state != "offline")
    ).one()
    promised, online = sum(one.quota or 0 for one in projects), gpus or slots or 0
    found = {}
    for one in projects:
        found[one.name] = [f"no token has the name '{name}'" for name in one.members or [] if name not in known]
        if one.name != one.name.strip():
            found[one.name].append(f"the name '{one.name}' begins or ends with a space")
        if one.quota and promised > online:
            have = f"{online} {'GPUs' if gpus else 'CPU slots'} are online"
            found[one.name].append(f"the quotas add up to {promised} and {have}, so none of them is certain")
    return found
