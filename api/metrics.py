"""Metric series. New points go to a narrow tail table, which is sealed into packed chunks as it fills.

Every write raises the run's revision and stamps its points with it. A cursor is a revision.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from sqlalchemy import delete, func, insert, literal, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from dalsegno import schemas
from dalsegno.errors import Problem, SpecError

from . import packing, sparklines
from .packing import POINT, SPAN, SPAN_POINTS
from .refusals import Conflict
from .tables import Chunk, Job, Point, Rewind, Series

SEAL_AT, CHUNK_POINTS = 512, 4096
MAX_OWN_SERIES = 2000
LAST_STEP = 2**62
# The trainer's, even before it has written them.
RESERVED = ("train/loss", "train/lr", "train/grad_norm", "val/loss")

Columns = tuple[Sequence[int], Sequence[float]]  # steps and values


def append(session: Session, job: Job, new: Mapping[str, Columns], *, by_trainer: bool) -> None:
    """The caller holds the job's row."""
    job.revision += 1
    if by_trainer and sparklines.SERIES in new:
        job.sparkline = sparklines.extended(job.sparkline, *new[sparklines.SERIES])
    tail_rows = []
    for series, (steps, values) in _claim(session, job, new, by_trainer):
        points = np.empty(len(steps), POINT)
        points["step"], points["value"], points["revision"] = steps, values, job.revision
        points = packing.merged([points])
        if series.last_step is None or points["step"][-1] >= series.last_step:
            _set_last(series, points)

        is_late = points["step"] <= series.sealed_to
        if is_late.any():
            _seal(session, series, points[is_late])
        points = points[~is_late]
        series.tail_writes += len(points)
        if series.tail_writes >= SEAL_AT:
            _seal(session, series, packing.merged([_tail(session, series), points]))
            session.execute(delete(Point).where(Point.series_id == series.id))
            series.tail_writes = 0
        else:
            tail_rows += [
                {"series_id": series.id, "step": step, "value": _stored(value), "revision": revision}
                for step, value, revision in points.tolist()
            ]
    if tail_rows:
        upsert = (sqlite if session.get_bind().dialect.name == "sqlite" else postgresql).insert(Point)
        replace = {"value": upsert.excluded.value, "revision": upsert.excluded.revision}
        session.connection().execute(
            upsert.on_conflict_do_update(index_elements=["series_id", "step"], set_=replace), tail_rows
        )


def withdraw(session: Session, job: Job, step: int) -> None:
    """Drop the trainer's points past `step`."""
    affected = [one for one in job.series if one.is_trainers and one.last_step is not None and one.last_step > step]
    for series in affected:
        session.execute(delete(Point).where(Point.series_id == series.id, Point.step > step))
        cut = _take_chunks(session, series, step + 1, LAST_STEP)
        series.sealed_to = min(series.sealed_to, step)
        _seal(session, series, cut[cut["step"] <= step])
        last_chunk = select(Chunk.points).where(Chunk.series_id == series.id).order_by(Chunk.first_step.desc()).limit(1)
        _set_last(series, packing.merged([*map(packing.unpack, session.scalars(last_chunk)), _tail(session, series)]))
    if affected:
        job.revision, job.sparkline = job.revision + 1, sparklines.up_to(job.sparkline, step)
        session.add(Rewind(job_id=job.id, revision=job.revision, step=step))


def inherit(session: Session, fork: Job, parent: Job, step: int) -> None:
    """Copy the trainer's points up to `step`, so that the fork's charts outlive its parent."""
    fork.revision, fork.sparkline = parent.revision, sparklines.up_to(parent.sparkline, step)
    for series in (one for one in parent.series if one.is_trainers):
        own = {column: getattr(series, column) for column in ("sealed_to", "tail_writes", "last_step", "last_value")}
        fork.series.append(copy := Series(name=series.name, is_trainers=True, **own))
        session.flush()
        for table, first_step in ((Chunk, Chunk.first_step), (Point, Point.step)):
            columns = [column for column in table.__table__.columns if column.name != "series_id"]
            rows = select(literal(copy.id), *columns).where(table.series_id == series.id, first_step <= step)
            session.execute(insert(table).from_select(["series_id", *columns], rows))
    withdraw(session, fork, step)


def read(
    session: Session, job: Job, names: Sequence[str] | None, first: int, last: int, max_points: int, cursor: int | None
) -> schemas.Metrics:
    found = {name: schemas.Series(steps=[], values=[]) for name in names or ()}
    for series in job.series:
        if names is None or series.name in found:
            found[series.name] = _read(session, series, first, last, max_points, cursor or 0)
    rewinds = select(func.min(Rewind.step)).where(Rewind.job_id == job.id, Rewind.revision > (cursor or 0))
    rewind_to = None if cursor is None else session.scalar(rewinds)
    return schemas.Metrics(series=found, cursor=str(job.revision), rewind_to=rewind_to)


def value_at(session: Session, job: Job, name: str, step: int) -> float | None:
    return next(iter(read(session, job, [name], step, step, 1, None).series[name].values), None)


def latest(job: Job) -> dict[str, float]:
    present = (series for series in job.series if series.last_step is not None)
    return {series.name: math.nan if series.last_value is None else series.last_value for series in present}


def _read(session: Session, series: Series, first: int, last: int, max_points: int, since: int) -> schemas.Series:
    def wanted(points: np.ndarray) -> np.ndarray:
        return points[(points["step"] >= first) & (points["step"] <= last) & (points["revision"] > since)]

    touched = (Chunk.series_id == series.id, Chunk.last_step >= first, Chunk.first_step <= last, Chunk.revision > since)
    inside = (Chunk.first_step >= first) & (Chunk.last_step <= last)
    summaries = []
    if (
        not since
        and (session.scalar(select(func.sum(Chunk.count)).where(*touched, inside)) or 0) >= SPAN_POINTS * max_points
    ):
        # A bucket is wider than a stored span, so only the chunks at the two ends need unpacking.
        summaries = [np.frombuffer(b"".join(session.scalars(select(Chunk.summary).where(*touched, inside))), SPAN)]
        touched = (*touched, ~inside)  # type: ignore[assignment]
    packed = session.scalars(select(Chunk.points).where(*touched).order_by(Chunk.first_step))
    points = wanted(np.concatenate([*map(packing.unpack, packed), _tail(session, series, since)]))
    if not summaries and len(points) <= max_points:
        return packing.exactly(points)
    spans = np.concatenate([*summaries, packing.spans_of(points)])
    return packing.in_buckets(spans[np.argsort(spans["step"], kind="stable")], max_points)


def _claim(session: Session, job: Job, new: Mapping[str, Columns], by_trainer: bool) -> list[tuple[Series, Columns]]:
    known = {series.name: series for series in job.series}
    claimed = []
    for name, columns in new.items():
        series = known.get(name)
        if not by_trainer and (name in RESERVED or (series and series.is_trainers)):
            raise Conflict(f"the series '{name}' is the trainer's; choose another name")
        if series is None and columns[0]:
            series = Series(name=name, is_trainers=by_trainer, sealed_to=-1, tail_writes=0)
            job.series.append(series)
        if series and columns[0] and series.is_trainers == by_trainer:  # a user who took a name first keeps it
            claimed.append((series, columns))
    if not by_trainer and sum(not series.is_trainers for series in job.series) > MAX_OWN_SERIES:
        raise SpecError(Problem("series", f"a run takes at most {MAX_OWN_SERIES:,} series of your own"))
    session.flush()
    return claimed


def _tail(session: Session, series: Series, since: int = 0) -> np.ndarray:
    query = select(Point.step, Point.value, Point.revision).where(Point.series_id == series.id, Point.revision > since)
    rows = session.connection().execute(query.order_by(Point.step))
    return np.array([(step, math.nan if value is None else value, revision) for step, value, revision in rows], POINT)


def _take_chunks(session: Session, series: Series, first: int, last: int) -> np.ndarray:
    """Remove the chunks that reach into a range of steps, and return their points."""
    touched = delete(Chunk).where(Chunk.series_id == series.id, Chunk.last_step >= first, Chunk.first_step <= last)
    packed: Iterable[bytes] = session.connection().scalars(touched.returning(Chunk.points))
    return packing.merged(map(packing.unpack, packed))


def _seal(session: Session, series: Series, points: np.ndarray) -> None:
    if not len(points):
        return
    first, last = points["step"][[0, -1]].tolist()
    if first <= series.sealed_to:
        points = packing.merged([_take_chunks(session, series, first, last), points])
    rows = [
        {
            "series_id": series.id,
            "first_step": int(part["step"][0]),
            "last_step": int(part["step"][-1]),
            "count": len(part),
            "revision": int(part["revision"].max()),
            "summary": packing.summarise(part),
            "points": packing.pack(part),
        }
        for part in np.array_split(points, math.ceil(len(points) / CHUNK_POINTS))
    ]
    session.connection().execute(insert(Chunk), rows)
    series.sealed_to = max(series.sealed_to, last)


def _set_last(series: Series, points: np.ndarray) -> None:
    series.last_step = int(points["step"][-1]) if len(points) else None
    series.last_value = _stored(float(points["value"][-1])) if len(points) else None


def _stored(value: float) -> float | None:
    return None if math.isnan(value) else value
