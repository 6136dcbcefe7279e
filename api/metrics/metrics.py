"""Metric series. Each write adds a row to a series' tail, which is sealed into packed chunks as it fills.

Every write raises the run's revision and stamps its points with it. A cursor is a revision.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import BigInteger, Text, bindparam, delete, func, insert, literal, select, update
from sqlalchemy.orm import Session

from dalsegno.errors import Problem, SpecError
from dalsegno.wire.nonfinite import to_json

from ..accounts import audit
from ..db.tables import Job, Rewind, Series, SeriesChunk, SeriesTail
from ..errors import Conflict, NotFound
from . import arrays, sparklines
from .arrays import POINT, SPAN, SPAN_POINTS

SEAL_AT, CHUNK_POINTS = 512, 4096
MAX_OWN_SERIES = 2000
LAST_STEP = 2**62
# The trainer's, even before it has written them.
RESERVED = ("train/loss", "train/lr", "train/grad_norm", "val/loss")
# Begins the name of a series that is kept for the service itself and listed nowhere. No user's name has a comma.
UNLISTED = ","

Columns = tuple[Sequence[int], Sequence[float]]  # steps and values


@dataclass(slots=True)
class Head:
    """What a write needs of its run. This and `_Series` are plain rows, since the ORM's would be half of its cost."""

    id: str
    project: str | None
    revision: int
    latest: dict[str, Any]


@dataclass(slots=True)
class _Series:
    id: int
    name: str
    is_trainers: bool
    sealed_to: int
    sealed_revision: int
    tail_points: int
    last_step: int | None
    last_value: float | None


# Building a statement costs more than running it, so those of every write and every poll are built once.
_run = bindparam("run", type_=Text)
_since, _first, _last = (bindparam(name, type_=BigInteger) for name in ("since", "first", "last"))
_rewound = select(func.min(Rewind.step)).where(Rewind.job_id == _run, Rewind.revision > _since).scalar_subquery()
_OVERVIEW = (
    select(Job.revision, _rewound.label("rewind_to"), Series.id, Series.name, Series.sealed_to, Series.sealed_revision)
    .outerjoin(Series, Series.job_id == Job.id)
    .where(Job.id == _run, Job.kind == "run")
    .order_by(Series.name)
)
_HEAD = select(Job.id, Job.project, Job.revision, Job.latest).where(Job.id == _run, Job.kind == "run")
_HEAD, _SAVE_HEAD = _HEAD.with_for_update(key_share=True), update(Job).where(Job.id == _run)
_COLUMNS = [getattr(Series, field.name) for field in fields(_Series)]
_CHANGING = ("sealed_to", "sealed_revision", "tail_points", "last_step", "last_value")
_NAMED = select(*_COLUMNS).where(Series.job_id == _run, Series.name.in_(bindparam("names", expanding=True)))
_SAVE_SERIES = update(Series).where(Series.id == bindparam("series"))
_TAILS = select(SeriesTail.series_id, SeriesTail.points).order_by(SeriesTail.revision)
_TAILS = _TAILS.where(SeriesTail.series_id.in_(bindparam("ids", expanding=True)), SeriesTail.revision > _since)
_TAKE_TAIL = (
    delete(SeriesTail).where(SeriesTail.series_id == bindparam("id")).returning(SeriesTail.revision, SeriesTail.points)
)
_touched = (
    (SeriesChunk.series_id == bindparam("id")) & (SeriesChunk.last_step >= _first) & (SeriesChunk.first_step <= _last)
)
_inside = (SeriesChunk.first_step >= _first) & (SeriesChunk.last_step <= _last)
_CHUNKS = select(SeriesChunk.points).where(_touched, SeriesChunk.revision > _since).order_by(SeriesChunk.first_step)
_CHUNKS_AT_THE_ENDS = _CHUNKS.where(~_inside)
_SUMMARIES = select(SeriesChunk.summary).where(_touched, _inside).order_by(SeriesChunk.first_step)
_TAKE_CHUNKS = delete(SeriesChunk).where(_touched).returning(SeriesChunk.points)
_ADD_TAIL, _ADD_CHUNK = insert(SeriesTail), insert(SeriesChunk)


def hold(session: Session, run_id: str) -> Head:
    if (row := session.connection().execute(_HEAD, {"run": run_id}).one_or_none()) is None:
        raise audit.absence(session, "run", run_id)
    return Head(*row)


def add_own(session: Session, run: Head, new: Mapping[str, Columns]) -> None:
    """A user's series, for a run that the caller holds."""
    _append(session, run, new, _claim(session, run.id, new, by_trainer=False))
    session.connection().execute(_SAVE_HEAD, {"run": run.id, "revision": run.revision, "latest": run.latest})


def append(session: Session, job: Job, new: Mapping[str, Columns]) -> None:
    """The trainer's series. The caller holds the job's row."""
    _append(session, job, new, _claim(session, job.id, new, by_trainer=True))
    if sparklines.SERIES in new:
        job.sparkline = sparklines.extended(job.sparkline, *new[sparklines.SERIES])


def _append(session: Session, job: Job | Head, new: Mapping[str, Columns], claimed: Sequence[_Series]) -> None:
    job.revision += 1
    tail_rows = []
    for series in claimed:
        steps, values = new[series.name]
        points = np.empty(len(steps), POINT)
        points["step"], points["value"], points["revision"] = steps, values, job.revision
        points = arrays.merged([points])
        if series.last_step is None or points["step"][-1] >= series.last_step:
            _set_last(series, points)
        if late := points["step"].searchsorted(series.sealed_to, "right"):
            _seal(session, series, points[:late])
            points = points[late:]
        if series.tail_points + len(points) >= SEAL_AT:
            _seal(session, series, arrays.merged([_take_tail(session, series), points]))
        elif len(points):
            series.tail_points += len(points)
            tail_rows.append({"series_id": series.id, "revision": job.revision, "points": points.tobytes()})
    _save(session, job, claimed)
    if tail_rows:
        session.connection().execute(_ADD_TAIL, tail_rows)


def withdraw(session: Session, job: Job, step: int) -> None:
    """Drop the trainer's points past `step`."""
    affected = [one for one in _trainers(session, job) if one.last_step is not None and one.last_step > step]
    for series in affected:
        cut = arrays.merged([_take_chunks(session, series, step + 1, LAST_STEP), _take_tail(session, series)])
        series.sealed_to = min(series.sealed_to, step)
        _seal(session, series, cut[cut["step"] <= step])
        last_chunk = (
            select(SeriesChunk.points)
            .where(SeriesChunk.series_id == series.id)
            .order_by(SeriesChunk.first_step.desc())
            .limit(1)
        )
        _set_last(series, arrays.merged(map(arrays.unpack, session.scalars(last_chunk))))
    if affected:
        _save(session, job, affected)
        job.revision, job.sparkline = job.revision + 1, sparklines.up_to(job.sparkline, step)
        session.add(Rewind(job_id=job.id, revision=job.revision, step=step))


def inherit(session: Session, fork: Job, parent: Job, step: int) -> None:
    """Copy the trainer's points up to `step`, so that the fork's charts outlive its parent."""
    fork.revision, fork.sparkline = parent.revision, sparklines.up_to(parent.sparkline, step)
    for series in _trainers(session, parent):
        own = {name: getattr(series, name) for name in ("name", "is_trainers", *_CHANGING)}
        [copy] = _make(session, [own | {"job_id": fork.id}])
        _show_latest(fork, [copy])
        for table, wanted in ((SeriesChunk, [SeriesChunk.first_step <= step]), (SeriesTail, [])):
            columns = [column for column in table.__table__.columns if column.name != "series_id"]
            rows = select(literal(copy.id), *columns).where(table.series_id == series.id, *wanted)
            session.execute(insert(table).from_select(["series_id", *columns], rows))
    withdraw(session, fork, step)


class Reading(NamedTuple):
    """`schemas.Metrics`, whose series are read one at a time as they are asked for. Keep the session open."""

    series: Iterable[tuple[str, arrays.Columns]]
    cursor: int
    rewind_to: int | None

    def as_json(self) -> Iterator[bytes]:
        yield b'{"series":{'
        for number, (name, columns) in enumerate(self.series):
            yield b"," * (number > 0) + json.dumps(name).encode() + b":"
            yield from arrays.as_json(columns)
        rewind = b"" if self.rewind_to is None else b',"rewind_to":%d' % self.rewind_to
        yield b'},"cursor":"%d"%b}' % (self.cursor, rewind)


def read(
    session: Session, run_id: str, names: Sequence[str] | None, first: int, last: int, most: int, cursor: int | None
) -> Reading:
    """A poll that finds nothing sealed since its cursor takes two statements, however many series there are."""
    bounds = {"run": run_id, "first": first, "last": last, "since": cursor or 0}
    if not (overview := session.connection().execute(_OVERVIEW, bounds).all()):
        raise NotFound(f"there is no run '{run_id}'")
    stored = {row.name: row for row in overview if row.id}
    names = [name for name in stored if not name.startswith(UNLISTED)] if names is None else names
    wanted = {name: stored.get(name) for name in names}
    tails = defaultdict(list)
    if (ids := [row.id for row in wanted.values() if row]) and overview[0].revision > (cursor or 0):
        for series_id, points in session.connection().execute(_TAILS, bounds | {"ids": ids}):
            tails[series_id].append(points)

    def columns(row: Any) -> arrays.Columns:
        if row is None:
            return arrays.every_point(arrays.merged([]))
        return _read(session, row, arrays.merged(tails.pop(row.id, [])), bounds | {"id": row.id}, most)

    series = ((name, columns(row)) for name, row in wanted.items())
    return Reading(series, overview[0].revision, None if cursor is None else overview[0].rewind_to)


def value_at(session: Session, job: Job, name: str, step: int) -> float | None:
    session.flush()
    [(_, columns)] = read(session, job.id, [name], step, step, 1, None).series
    return next(iter(columns["values"].tolist()), None)


def _read(session: Session, series: Any, points: np.ndarray, bounds: dict[str, Any], most: int) -> arrays.Columns:
    """`series` is a row of the overview, and `points` are those of its tail."""
    first, last, since = bounds["first"], bounds["last"], bounds["since"]
    summaries = None
    if series.sealed_revision > since:
        connection, enough = session.connection(), SPAN_POINTS * most
        # Once a bucket is wider than a stored span, only the chunks at the two ends need unpacking.
        if not since and min(last, series.sealed_to) - first + 1 >= enough:
            spans = np.frombuffer(b"".join(connection.scalars(_SUMMARIES, bounds).all()), SPAN)
            summaries = spans if spans["count"].sum() >= enough else None
        if summaries is None or first > 0 or last < series.sealed_to:
            packed = connection.scalars(_CHUNKS if summaries is None else _CHUNKS_AT_THE_ENDS, bounds)
            points = arrays.merged([*map(arrays.unpack, packed), points])
            points = points[points["revision"] > since] if since else points
    points = points[slice(*points["step"].searchsorted([first, last + 1]))]
    if summaries is None:
        return arrays.every_point(points) if len(points) <= most else arrays.in_buckets(arrays.spans_of(points), most)
    before = points["step"].searchsorted(summaries["step"][0])
    parts: list[Any] = [arrays.spans_of(points[:before]), summaries, arrays.spans_of(points[before:])]
    return arrays.in_buckets(np.frombuffer(b"".join(parts), SPAN), most)


def _claim(session: Session, job_id: str, new: Mapping[str, Columns], by_trainer: bool) -> list[_Series]:
    """The series that are to be written, made if need be."""
    if not by_trainer and len(new) > MAX_OWN_SERIES:
        raise _too_many()
    connection = session.connection()
    known = {row.name: _Series(*row) for row in connection.execute(_NAMED, {"run": job_id, "names": list(new)})}
    for name in new if not by_trainer else ():
        if name in RESERVED or (name in known and known[name].is_trainers):
            raise Conflict(f"the series '{name}' is the trainer's; choose another name")
    names = [name for name, (steps, _) in new.items() if steps]
    if made := [{"job_id": job_id, "name": name, "is_trainers": by_trainer} for name in names if name not in known]:
        known |= {series.name: series for series in _make(session, made)}
        own = select(func.count()).where(Series.job_id == job_id, ~Series.is_trainers)
        if connection.scalars(own).one() > MAX_OWN_SERIES:
            raise _too_many()
    return [known[name] for name in names if known[name].is_trainers == by_trainer]  # a user who came first keeps it


def _too_many() -> SpecError:
    return SpecError(Problem("series", f"a run takes at most {MAX_OWN_SERIES:,} series of your own"))


def _trainers(session: Session, job: Job) -> list[_Series]:
    return [_Series(*row) for row in session.execute(select(*_COLUMNS).filter_by(job_id=job.id, is_trainers=True))]


def _make(session: Session, rows: list[dict[str, Any]]) -> list[_Series]:
    return [_Series(*row) for row in session.connection().execute(insert(Series).returning(*_COLUMNS), rows)]


def _save(session: Session, job: Job | Head, changed: Sequence[_Series]) -> None:
    if rows := [{"series": one.id} | {name: getattr(one, name) for name in _CHANGING} for one in changed]:
        session.connection().execute(_SAVE_SERIES, rows)
    _show_latest(job, changed)


def _take_tail(session: Session, series: _Series) -> np.ndarray:
    rows = session.connection().execute(_TAKE_TAIL, {"id": series.id}).all() if series.tail_points else []
    series.tail_points = 0
    return arrays.merged(points for _, points in sorted(rows))


def _take_chunks(session: Session, series: _Series, first: int, last: int) -> np.ndarray:
    """Remove the chunks that reach into a range of steps, and return their points."""
    packed = session.connection().scalars(_TAKE_CHUNKS, {"id": series.id, "first": first, "last": last})
    return arrays.merged(map(arrays.unpack, packed))


def _seal(session: Session, series: _Series, points: np.ndarray) -> None:
    if not len(points):
        return
    first, last = points["step"][[0, -1]].tolist()
    if first <= series.sealed_to:
        points = arrays.merged([_take_chunks(session, series, first, last), points])
    rows = [
        {
            "series_id": series.id,
            "first_step": int(part["step"][0]),
            "last_step": int(part["step"][-1]),
            "revision": int(part["revision"].max()),
            "summary": arrays.summarise(part),
            "points": arrays.pack(part),
        }
        for part in np.array_split(points, math.ceil(len(points) / CHUNK_POINTS))
    ]
    session.connection().execute(_ADD_CHUNK, rows)
    series.sealed_to = max(series.sealed_to, last)
    series.sealed_revision = max(series.sealed_revision, int(points["revision"].max()))


def _set_last(series: _Series, points: np.ndarray) -> None:
    step, value, _ = points[-1].item() if len(points) else (None, math.nan, None)
    series.last_step, series.last_value = step, None if math.isnan(value) else value


def _show_latest(job: Job | Head, changed: Iterable[_Series]) -> None:
    latest = dict(job.latest)
    for series in (one for one in changed if not one.name.startswith(UNLISTED)):
        latest[series.name] = "NaN" if series.last_value is None else to_json(series.last_value)
        if series.last_step is None:
            del latest[series.name]
    job.latest = dict(sorted(latest.items()))
