"""`gc`: what the store holds and nothing needs.

The store is listed first and the database read after. Whatever a job writes has its row by then, so nothing that is
new can be taken for waste.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Text, cast, delete, func, insert, or_, select, update
from sqlalchemy.orm import Session

from dalsegno import schemas
from dalsegno.errors import DataError
from dalsegno.storage import uploads
from dalsegno.storage.locations import UPLOAD
from dalsegno.storage.store import Dated, Store

from ..access.auth import Holder
from ..accounts import audit
from ..checkpoints import checkpoints
from ..db.tables import Attempt, Checkpoint, Code, Garbage, Job, ListeningTest, Search, now
from . import totals

LISTED = 1000
COPYING = timedelta(hours=1)  # the one exception: a listening test gets its row after its sounds
# Of each object, the part of its key that names what it belongs to.
_GROUPS = {
    "checkpoint": re.compile(r"runs/\w+/attempt-\d+/step-\d+(?=/)"),
    "asset": re.compile(r"runs/\w+/assets/\w+$"),
    "run": re.compile(r"runs/\w+(?=/)"),
    "code": re.compile(r"code/([0-9a-f]{64})\.tar$"),
    "piece": re.compile(r"uploads/pieces/.+"),
    "upload": re.compile(r"uploads/(?:indexes|labels|projects)/([0-9a-f]{64})"),
    "prepared": re.compile(r"prepared/\w+/\w+(?=/)"),
    "listening": re.compile(r"listening/\w+(?=/)"),
}


class Find(NamedTuple):
    kind: schemas.WasteKind
    name: str
    objects: Sequence[Dated]
    is_folder: bool = False  # and its name is its key

    @property
    def size(self) -> int:
        return sum(one.size for one in self.objects)


class Survey:
    """All that has to be read from the store, which is never done under the database's lock."""

    def __init__(self, store: Store) -> None:
        self.began = now()
        self.groups: dict[str, dict[str, list[Dated]]] = {kind: defaultdict(list) for kind in _GROUPS}
        for one in store.list_dated():
            for kind, pattern in _GROUPS.items():
                if found := pattern.match(one.key):
                    self.groups[kind][found[found.lastindex or 0]].append(one)
        self.pieces: dict[str, set[str]] = {}  # by upload, for those whose index can be read
        for upload_id in self.groups["upload"]:
            with suppress(DataError):
                index = uploads.Index(store, upload_id)
                digests = (digest for listed in index.pieces.values() for digest in listed)
                self.pieces[upload_id] = {uploads.piece_key(index.shelf, digest) for digest in digests}


def find(session: Session, survey: Survey, options: schemas.NewCollection) -> tuple[list[Find], schemas.Collection]:
    before, named = (survey.began - timedelta(options.older_than_days)).timestamp(), _named_in_specs(session)
    finds = [*_of_runs(session, survey), *_of_listening_tests(session, survey)]
    warnings = totals.doubts(session, bool(survey.groups["run"]))
    unknown = [] if options.unknown else [one.name for one in finds if one.kind == "unknown"]
    has_strangers = any(name in survey.groups["run"] for name in unknown)
    if unknown:
        finds = [one for one in finds if one.kind != "unknown"]
        needed = ", and so do all code, uploads and prepared data, which those runs may need" * has_strangers
        warnings.append(
            f"the database does not list {len(unknown):,} of the store's folders, such as {unknown[0]}. They may be "
            f"another service's, or the database may want restoring, so they stay{needed}; --unknown frees them"
        )
    if not has_strangers:
        finds += _prepared(session, survey, before)
        # What was sent during the survey may stand on objects that the survey saw unused.
        if not audit.has_happened(session, "code.upload", survey.began):
            unused = (item for item in survey.groups["code"].items() if item[0] not in named)
            finds += [Find("code", f"sha256:{digest}", found) for digest, found in unused if _is_old(found, before)]
        if not audit.has_happened(session, "upload.create", survey.began):
            finds += _uploads(survey, named, before)
    sizes = Counter[schemas.WasteKind]()
    for one in finds:
        sizes[one.kind] += one.size
    items = [schemas.Waste(kind=one.kind, name=one.name, size=one.size) for one in finds]
    largest = sorted(items, key=lambda item: -item.size)[:LISTED]
    return finds, schemas.Collection(size=sizes.total(), sizes=sizes, items=largest, warnings=warnings)


def condemn(session: Session, finds: Sequence[Find], who: Holder) -> None:
    for one in finds:
        keys = [one.name] if one.is_folder else [found.key for found in one.objects]
        session.execute(insert(Garbage), [{"key": key, "is_object": not one.is_folder} for key in keys])
        if one.kind == "code":
            session.execute(delete(Code).filter_by(digest=one.name))
        elif one.kind == "damaged":
            session.execute(update(Checkpoint).filter_by(key=one.name).values(status="deleted"))
    if finds:
        counts = Counter[str](one.kind for one in finds)
        audit.record(session, who, "store.gc", "store", size=sum(one.size for one in finds), **counts)


def _is_old(objects: Iterable[Dated], before: float) -> bool:
    return all(one.written < before for one in objects)


def _named_in_specs(session: Session) -> set[str]:
    """The digests of all the code and uploads that a job, a search or a registered model names, anywhere."""
    named = set()
    for column in (Job.spec, Job.request, Search.document, Search.plan, Checkpoint.spec):
        text = cast(column, Text)
        naming = select(text).where(or_(text.contains("sha256:"), text.contains(UPLOAD)))
        for document in session.scalars(naming.execution_options(yield_per=200)):
            named.update(uploads.DIGEST.findall(document))
    return named


def _of_runs(session: Session, survey: Survey) -> Iterator[Find]:
    known = set(session.scalars(select(Job.id).filter_by(kind="run")))
    deleted = audit.deleted(session, "run")
    for folder, objects in survey.groups["run"].items():
        if (run_id := folder.split("/")[1]) not in known:
            yield Find("leftover" if run_id in deleted else "unknown", folder, objects, is_folder=True)

    live = set(session.scalars(select(Attempt.job_id).where(Attempt.ended_at.is_(None))))
    statuses, in_use, doubtful = {}, set(), set()
    for checkpoint in session.scalars(select(Checkpoint).where(Checkpoint.run_id.is_not(None))):
        is_held = checkpoint.status == "damaged" and (checkpoint.pinned or checkpoint.aliases)
        statuses[checkpoint.key] = "held" if is_held else checkpoint.status
        if is_held or checkpoint.status in ("committed", "uploading"):
            in_use |= {file.key for file in checkpoints.files(checkpoint)}
    kinds: dict[str | None, schemas.WasteKind] = {"deleted": "leftover", "abandoned": "leftover", "damaged": "damaged"}
    for folder, objects in survey.groups["checkpoint"].items():
        if (run_id := folder.split("/")[1]) not in known:
            continue
        if kind := kinds.get(statuses.get(folder)):
            yield Find(kind, folder, objects, is_folder=True)
        elif statuses.get(folder, "lost") == "lost" and run_id not in live:
            doubtful.add(run_id)
            yield Find("unknown", folder, objects, is_folder=True)
    for key, objects in survey.groups["asset"].items():
        run_id = key.split("/")[1]
        # A run that may be resumed would upload the same asset again, while this one is on its way out.
        if run_id not in doubtful and key not in in_use and _has_succeeded(session, run_id):
            yield Find("leftover", key, objects)


def _of_listening_tests(session: Session, survey: Survey) -> Iterator[Find]:
    known, deleted = set(session.scalars(select(ListeningTest.id))), audit.deleted(session, "listening")
    for folder, objects in survey.groups["listening"].items():
        if (test_id := folder.split("/")[1]) in deleted - known:
            yield Find("leftover", folder, objects, is_folder=True)
        elif test_id not in known and _is_old(objects, (survey.began - COPYING).timestamp()):
            yield Find("unknown", folder, objects, is_folder=True)


def _has_succeeded(session: Session, run_id: str) -> bool:
    return session.scalar(select(Job.state).filter_by(id=run_id)) == "succeeded"


def _prepared(session: Session, survey: Survey, before: float) -> Iterator[Find]:
    """A job marks what it reads as it starts, so all that was marked since the oldest live one started stays."""
    if oldest := session.scalar(select(func.min(Attempt.started_at)).where(Attempt.ended_at.is_(None))):
        before = min(before, oldest.timestamp() - 60)  # the store has a clock of its own
    for folder, objects in survey.groups["prepared"].items():
        if _is_old(objects, before):
            yield Find("prepared", folder, objects)


def _uploads(survey: Survey, named: set[str], before: float) -> Iterator[Find]:
    """A piece goes with the last upload that lists it."""
    every = survey.groups["upload"]
    staying = {one for one, objects in every.items() if one in named or not _is_old(objects, before)}
    needed = set[str]().union(*(survey.pieces.get(one, ()) for one in staying))
    loose = {key: found[0] for key, found in survey.groups["piece"].items() if key not in needed}
    loose = {key: piece for key, piece in loose.items() if piece.written < before}
    if not staying <= survey.pieces.keys():  # an index cannot be read, so any piece may be one of its own
        loose = {}
    for upload_id in sorted(every.keys() - staying):
        pieces = [loose.pop(key) for key in survey.pieces.get(upload_id, ()) if key in loose]
        yield Find("upload", UPLOAD + upload_id, [*every[upload_id], *pieces])
    if loose:
        yield Find("upload", "pieces of uploads that were given up", list(loose.values()))
