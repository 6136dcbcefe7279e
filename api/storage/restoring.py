"""Puts a backup in the place of the live database, and reconciles it with the store and with what the nodes run."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from dalsegno import schemas
from dalsegno.errors import DalSegnoError
from dalsegno.spec import Resolved
from dalsegno.spec.descriptor import reopen
from dalsegno.wire.protocol import Outcome

from ..access.auth import Holder
from ..access.secrets import Vault
from ..accounts import audit
from ..checkpoints import checkpoints
from ..db.tables import (
    Alias,
    Attempt,
    AuditEntry,
    Build,
    Charge,
    Checkpoint,
    Clock,
    Code,
    Garbage,
    Job,
    Placement,
    Secret,
    Tag,
    new_id,
    now,
)
from ..errors import Conflict
from ..jobs import attempts, jobs
from ..jobs.states import move, note
from ..runs import submissions
from . import backups
from .findings import Findings, Unlisted

if TYPE_CHECKING:
    from ..service import Service

RESTORED = "the database was restored from a backup"


class _Present(NamedTuple):
    """What the database knew just before the restore."""

    # By attempt, for those that are under way and undisturbed: when it started, its port, and its nodes' leases.
    undisturbed: dict[str, tuple[datetime, int | None, dict[str, tuple[str | None, float | None]]]]
    last_attempts: dict[str, int]  # by job
    checkpoints: dict[str, Any]  # the id, status and pin of each, by its key
    aliases: dict[str, str]  # the ids that they point at

    @classmethod
    def read(cls, session: Session) -> _Present:
        undisturbed = {
            one.id: (one.started_at, one.master_port, {at.node: (at.boot, at.renewed) for at in one.placements})
            for one in session.scalars(select(Attempt).filter_by(ended_at=None, order=None))
            if not any(placement.outcome for placement in one.placements)
        }
        saved = select(Checkpoint.key, Checkpoint.id, Checkpoint.status, Checkpoint.pinned)
        by_key = {row.key: row for row in session.execute(saved.where(Checkpoint.run_id.is_not(None)))}
        aliases = dict(session.execute(select(Alias.name, Alias.checkpoint_id)).all())
        return cls(undisturbed, _last_attempts(session), by_key, aliases)

    def has_deleted(self, key: str) -> bool:
        return key in self.checkpoints and self.checkpoints[key].status == "deleted"


def _last_attempts(session: Session) -> dict[str, int]:
    return dict(session.execute(select(Attempt.job_id, func.max(Attempt.number)).group_by(Attempt.job_id)).all())


def restore(service: Service, file: Path, who: Holder, store_is_lost: bool, dry_run: bool) -> schemas.Restored:
    """All in one transaction, so the service sees either the former database or the restored one."""
    with backups.read(file) as backup:
        findings = Findings(backup, service.store)
        made_at = max(
            filter(None, (backup.scalar(select(func.max(one))) for one in (Clock.ticked_at, AuditEntry.time)))
        )
        with service.deciding() as session:
            deleted = audit.deleted(session, "run")
            if findings.runs_listed - deleted and not (findings.runs_listed & findings.runs_stored or store_is_lost):
                raise Conflict(
                    f"the store at {service.store.url} holds none of this backup's runs, so nothing was changed. Is it "
                    "mounted, and the right one? If its files are gone for good, restore with --store-is-lost"
                )
            present = _Present.read(session)
            session.expunge_all()
            backups.put_in_place(backup, session)
            report = _Reconciler(session, findings, present, who, made_at).run(deleted)
            report.warnings += _unreadable_secrets(session, service.vault)
            counts = {name: len(getattr(report, name)) for name in ("adopted", "lost", "recovered")}
            audit.record(session, who, "database.restore", "database", made_at=made_at.isoformat(), **counts)
            if dry_run:
                session.rollback()
            return report


def _unreadable_secrets(session: Session, vault: Vault) -> Iterator[str]:
    try:
        for secret in session.scalars(select(Secret)).all():
            vault.reveal(session, secret.project, [secret.name])
    except Conflict:
        yield "the API cannot read the projects' secrets; add the former DALSEGNO_SECRET_KEY to its own, as NEW,OLD"


class _Reconciler:
    def __init__(self, session: Session, findings: Findings, present: _Present, who: Holder, made_at: datetime) -> None:
        self._present = present
        self._session, self._findings, self._who, self._made_at = session, findings, who, made_at
        self._report = schemas.Restored(made_at=made_at, runs=0, adopted=[], lost=[], recovered=[], warnings=[])

    def run(self, deleted: set[str]) -> schemas.Restored:
        session, findings = self._session, self._findings
        holding = select(Attempt).where(Attempt.id.in_(select(Placement.attempt_id).where(~Placement.released)))
        going_on, over = set(), []
        for attempt in session.scalars(holding).all():
            if self._goes_on(attempt):
                going_on.add(attempt.id)
            else:
                over.append(attempt)
        self._settle_charges(going_on)
        self._settle_code()
        bereft = {self._lose(session.get_one(Checkpoint, one)) for one in dict.fromkeys(findings.lost + self._doomed())}
        for run_id, spec in sorted(findings.specs.items()):
            if run_id not in deleted:
                self._recover(run_id, spec)

        # Before the attempts are given up, since that sweeps away what they had not committed at the backup's time.
        for run_id, unlisted in findings.unlisted.items():
            if run := self._job(run_id):
                self._adopt(run, unlisted, is_going_on=bool(run.live_attempt and run.live_attempt.id in going_on))
        self._keep_what_was_kept()
        for attempt in over:
            was_live = attempt.ended_at is None
            attempts.give_up(session, attempt, RESTORED)
            attempt.ended_at = max(self._made_at, attempt.started_at) if was_live else attempt.ended_at
        self._reserve_numbers()
        for run in bereft:
            if run.state == "queued" and not checkpoints.committed(session, run.id):
                move(session, run, "paused", f"{RESTORED}, and its checkpoints are gone; a resume starts it over")
        self._report.warnings += [
            f"the sounds of listening test {one} are gone from the store; its votes and its tally are back"
            for one in sorted(findings.silent_tests)
        ]
        self._report.runs = session.scalars(select(func.count()).where(Job.kind == "run")).one()
        return self._report

    def _job(self, job_id: str | None) -> Job | None:
        return self._session.scalar(select(Job).filter_by(id=job_id))

    def _goes_on(self, attempt: Attempt) -> bool:
        """If so, its nodes notice that the database has lost what they sent, and send it again."""
        started_at, port, leases = self._present.undisturbed.get(attempt.id, (None, None, {}))
        if started_at != attempt.started_at or attempt.ended_at or attempt.order:
            return False
        attempt.master_port = port
        for placement in attempt.placements:
            placement.boot, placement.renewed = leases[placement.node]
        return True

    def _settle_charges(self, going_on: set[str]) -> None:
        """An attempt that only the backup knows is charged up to the backup."""
        for charge in self._session.scalars(select(Charge).where(Charge.ended_at.is_(None))):
            if charge.attempt_id not in going_on:
                is_known = charge.attempt_id.rpartition("-")[0] in self._present.last_attempts
                charge.ended_at = now() if is_known else max(self._made_at, charge.started_at)

    def _settle_code(self) -> None:
        """Nodes say again which environments they have, and an archive that `gc` has freed is forgotten."""
        session = self._session
        session.execute(delete(Build))
        session.execute(update(Job).where(Job.awaits_build).values(awaits_build=False))
        for code in session.scalars(select(Code)).all():
            if self._findings.size_of_code(code.digest) is None:
                session.delete(code)

    def _doomed(self) -> list[str]:
        """Checkpoints that were deleted since the backup. The sweep may be at their files, or not have come to them."""
        listed = self._session.execute(select(Checkpoint.id, Checkpoint.key).filter_by(status="committed"))
        doomed = {its_id: key for its_id, key in listed if self._present.has_deleted(key)}
        self._session.add_all(Garbage(key=key) for key in doomed.values())
        return list(doomed)

    def _lose(self, checkpoint: Checkpoint) -> Job:
        run, checkpoint.status = self._job(checkpoint.run_id), "lost"
        assert run
        self._report.lost.append(ref := f"{run.id}:{checkpoint.step}")
        self._report.warnings += [f"@{alias.name} points at {ref}, which is gone" for alias in checkpoint.aliases]
        note(self._session, run, "notice", f"{RESTORED}; the checkpoint of step {checkpoint.step} is no longer stored")
        return run

    def _recover(self, run_id: str, stored: dict[str, Any] | None) -> None:
        """It is paused, since the store cannot tell whether it had been cancelled."""
        session = self._session
        try:
            spec = reopen(stored or {}, None)
        except (DalSegnoError, KeyError) as error:
            self._report.warnings.append(
                f"runs/{run_id} in the store is left out, since its spec cannot be read: {error}"
            )
            return
        owner = session.scalar(select(AuditEntry.by).filter_by(action="run.submit", subject=run_id)) or self._who.name
        for digest in filter(None, (spec.code, spec.evaluation.code)):
            if not session.get(Code, digest) and (size := self._findings.size_of_code(digest)) is not None:
                session.add(Code(digest=digest, size=size, dirty=False, owner=owner))
        columns = submissions.columns_of(Resolved(spec, [])) | {"id": run_id, "owner": owner, "request": stored}
        run = jobs.enqueue(session, "run", spec.resources, checked=False, **columns)
        session.add_all(Tag(job_id=run_id, tag=tag) for tag in set(spec.tags))
        move(session, run, "paused", f"{RESTORED} that is older than this run, which was found in the store")
        self._report.recovered.append(run_id)

    def _adopt(self, run: Job, unlisted: list[Unlisted], *, is_going_on: bool) -> None:
        session, known = self._session, self._present.checkpoints
        condemned = [one for one in unlisted if self._present.has_deleted(one.key)]
        session.add_all(Garbage(key=one.key) for one in condemned)
        taken = {one.step for one in checkpoints.committed(session, run.id)}
        newest = {one.step: one for one in unlisted if one.step not in taken and one not in condemned}
        for step, found in sorted(newest.items()):
            moment = datetime.fromtimestamp(found.parts[0].time, UTC)
            attempt = self._attempt(run, found.attempt, found.parts[0].ranks, moment)
            its_id = known[found.key].id if found.key in known else new_id("c")
            checkpoint = session.scalar(select(Checkpoint).filter_by(attempt_id=attempt.id, step=step))
            checkpoint = checkpoint or Checkpoint(id=its_id, run_id=run.id, attempt_id=attempt.id, step=step)
            checkpoint.status, checkpoint.key, checkpoint.saved_at = "committed", found.key, moment
            checkpoint.lineage = found.parts[0].provenance
            checkpoint.parts = {str(rank): one.model_dump()["files"] for rank, one in enumerate(found.parts)}
            session.add(checkpoint)
            self._report.adopted.append(f"{run.id}:{step}")
        if not newest:
            return
        told = f"{RESTORED}; the store has checkpoints up to step {max(newest)}"
        if max(newest) > run.step and not is_going_on:
            told += f"; its metrics and logs after step {run.step} are lost"
            run.step, run.latest = max(newest), {}
        if run.state == "paused" and run.step == run.total_steps:
            run.reason = f"{RESTORED}; it had reached its last step, so a resume ends it"
        note(session, run, "notice", told)
        for checkpoint in checkpoints.expendable(session, run):
            self._pin(checkpoint)

    def _keep_what_was_kept(self) -> None:
        """An alias goes back to where it was, but a restore must cost no checkpoint, or it could not be undone."""
        session, present = self._session, self._present
        restored = dict(session.execute(select(Alias.name, Alias.checkpoint_id)).all())
        moved = {name: was for name, was in present.aliases.items() if restored.get(name) != was}
        for name, was in moved.items():
            is_now = f"is back at {restored[name]}" if name in restored else "is gone"
            self._report.warnings.append(f"@{name} pointed at {was}, and {is_now}")
        for kept in (one for one in present.checkpoints.values() if one.pinned or one.id in moved.values()):
            if (checkpoint := session.get(Checkpoint, kept.id)) and checkpoint.status == "committed":
                self._pin(checkpoint)

    def _pin(self, checkpoint: Checkpoint) -> None:
        if not checkpoint.pinned and (run := self._job(checkpoint.run_id)):
            checkpoint.pinned, why = True, "something that the backup does not know of has kept it"
            note(self._session, run, "notice", f"the checkpoint of step {checkpoint.step} is pinned, since {why}")

    def _reserve_numbers(self) -> None:
        """No new attempt may get the id or the folder of one that the backup does not know."""
        listed, present = _last_attempts(self._session), self._present
        for job_id in present.last_attempts.keys() | self._findings.last_attempts.keys():
            last = max(present.last_attempts.get(job_id, 0), self._findings.last_attempts.get(job_id, 0))
            if last > listed.get(job_id, 0) and (job := self._job(job_id)) and not job.live_attempt:
                self._attempt(job, last, 1, self._made_at)

    def _attempt(self, job: Job, number: int, ranks: int, moment: datetime) -> Attempt:
        """A stand-in, if the backup lacks it."""
        if known := self._session.get(Attempt, f"{job.id}-{number}"):
            return known
        stopped = Outcome(kind="stopped").model_dump()
        placement = Placement(node="unknown", node_rank=0, devices=[*range(ranks)], outcome=stopped, released=True)
        attempt = Attempt(id=f"{job.id}-{number}", job_id=job.id, number=number, device="cpu", placements=[placement])
        attempt.prefix, attempt.end_reason = f"{attempts.folder(job)}/attempt-{number}", f"not known, since {RESTORED}"
        attempt.started_at = attempt.ended_at = moment
        self._session.add(attempt)
        self._session.flush()
        self._session.expire(job, ["attempts"])
        return attempt
