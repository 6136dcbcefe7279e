"""Rows, as the routes show them."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from sqlalchemy.orm import Session

from dalsegno import schemas
from dalsegno.spec import restore
from dalsegno.store import Store

from . import checkpoints, evaluations, metrics, tables
from .goodput import goodput


def _job(job: tables.Job) -> dict[str, Any]:
    return {
        "id": job.id,
        "state": job.state,
        "reason": job.reason,
        "error": job.error,
        "owner": job.owner,
        "created_at": job.created_at,
        "ended_at": job.moved_at if job.state in schemas.ENDED else None,
        "attempts": [
            schemas.Attempt(
                number=attempt.number,
                nodes=[placement.node for placement in attempt.placements],
                device=attempt.device,
                processes_per_node=len(attempt.placements[0].devices),
                first_step=attempt.first_step,
                last_step=attempt.last_step,
                started_at=attempt.started_at,
                ended_at=attempt.ended_at,
                end_reason=attempt.end_reason,
            )
            for attempt in job.attempts
        ],
    }


def run(job: tables.Job, *, in_list: bool = False) -> schemas.Run:
    columns = ("name", "method", "project", "requested", "step", "total_steps", "warnings", "spec")
    return schemas.Run.model_validate(
        _job(job)
        | {column: getattr(job, column) for column in (*columns, "parameters", "trainable_parameters")}
        | {
            "tags": job.spec["tags"],
            "eta_seconds": _eta(job),
            "latest": metrics.latest(job),
            "goodput": goodput(job, tables.now()),
            "data": None if in_list else job.data,
        }
    )


def _eta(job: tables.Job) -> float | None:
    """At the pace of this attempt so far, validation and checkpoints included."""
    attempt = job.live_attempt
    if job.state != "running" or not (attempt and attempt.training_from and job.total_steps):
        return None
    done = job.step - (attempt.first_step or 0)
    elapsed = max((tables.now() - attempt.training_from).total_seconds(), 0)
    return (job.total_steps - job.step) * elapsed / done if done > 0 else None


def evaluation(job: tables.Job) -> schemas.Evaluation:
    result = job.result if job.result and job.state == "succeeded" else {"scores": {}, "samples": []}
    samples = [
        {**sample, "url": f"/evaluations/{job.id}/samples/{quote(sample['name'])}"} for sample in result["samples"]
    ]
    return schemas.Evaluation.model_validate(
        _job(job)
        | {
            "run_id": job.run_id,
            "checkpoint_id": job.checkpoint_id,
            "baseline_id": job.baseline_id,
            "verdict": evaluations.verdict(job),
            "checks": evaluations.checks(job),
            "step": job.step,
            "weights": job.spec["evaluation"]["weights"],
            "primary": restore(job.spec).primary_score,
            "scores": result["scores"],
            "samples": samples,
        }
    )


def probe(job: tables.Job, findings: list[str]) -> schemas.Probe:
    return schemas.Probe.model_validate(_job(job) | {"findings": findings})


def checkpoint(session: Session, row: tables.Checkpoint, store: Store) -> schemas.Checkpoint:
    return schemas.Checkpoint(
        id=row.id,
        run_id=row.run_id,
        step=row.step,
        method=checkpoints.spec_of(session, row)["method"],
        lineage=schemas.Lineage(**row.lineage) if row.lineage else None,
        uri=row.origin or store.uri(row.key),
        files=[
            schemas.CheckpointFile(path=one.path, size=one.size, sha256=one.sha256) for one in checkpoints.files(row)
        ],
        pinned=row.pinned,
        aliases=[alias.name for alias in row.aliases],
        created_at=row.saved_at,
    )


def alias(row: tables.Alias) -> schemas.Alias:
    return schemas.Alias(
        name=row.name, checkpoint_id=row.checkpoint.id, run_id=row.checkpoint.run_id, step=row.checkpoint.step
    )


def node(row: tables.Node, holders: dict[tuple[str, str, int], str]) -> schemas.Node:
    return schemas.Node(
        name=row.name,
        state="draining" if row.draining and row.state == "ready" else row.state,
        address=row.address,
        gpu_model=row.gpu_model,
        devices=[
            schemas.Device(kind=kind, index=index, job_id=holders.get((row.name, kind, index)))
            for kind, count in (("cuda", row.gpus), ("cpu", row.slots))
            for index in range(count)
        ],
        seen_at=row.seen_at,
    )
