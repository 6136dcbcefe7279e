"""Checkpoints, their files, pins and aliases."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import select

from dalsegno import schemas
from dalsegno.storage.locations import within
from dalsegno.storage.store import Store, open_store
from dalsegno.wire.protocol import StoredCheckpoint, StoredFile

from ..access import projects
from ..access.auth import Holder
from ..checkpoints import aliases, checkpoints, registration
from ..checkpoints.archives import Archive
from ..db.tables import Alias, AliasLimit, AliasMove, Checkpoint
from ..errors import Conflict, NotFound
from ..jobs import jobs
from ..service import Service
from . import views
from .downloads import Range, attachment, download
from .inputs import VIEWER, Admin, Member, Paging, TheService
from .lanes import LaneRoute, lane

router = APIRouter(tags=["checkpoints"], dependencies=[VIEWER], route_class=LaneRoute)
AliasName = Annotated[str, Path(pattern=r"^@?\w[\w.\-]*$", max_length=100)]


@router.get("/runs/{run_id}/checkpoints")
def list_checkpoints(service: TheService, run_id: str, paging: Paging) -> schemas.Page[schemas.Checkpoint]:
    query = select(Checkpoint).filter_by(run_id=run_id, status="committed")
    with service.database.reading() as session:
        jobs.find(session, "run", run_id)
        return paging.page(session, query, Checkpoint.step, lambda row: views.checkpoint(session, row, service.store))


@router.post("/checkpoints", status_code=201)
@lane("store")
def register_checkpoint(
    service: TheService, who: Member, body: schemas.NewCheckpoint, response: Response
) -> schemas.Checkpoint:
    inspected = registration.inspect(body, service.settings.data_roots)
    with service.database.deciding() as session:
        checkpoint = registration.add(session, inspected)
        response.status_code = 201 if checkpoint is inspected else 200
        projects.permit(session, who, "register", checkpoint, uri=checkpoint.origin)
        return views.checkpoint(session, checkpoint, service.store)


@router.get("/checkpoints/{ref}")
def get_checkpoint(service: TheService, ref: str) -> schemas.Checkpoint:
    with service.database.reading() as session:
        return views.checkpoint(session, checkpoints.find(session, ref), service.store)


@router.delete("/checkpoints/{ref}", status_code=204)
def delete_checkpoint(service: TheService, who: Member, ref: str) -> None:
    """Unless it is pinned, has an alias, or is needed by a job that has not ended."""
    with service.deciding() as session:
        projects.permit(session, who, "delete", checkpoint := checkpoints.find(session, ref))
        checkpoints.delete(session, checkpoint)


@router.get("/checkpoints/{ref}/files/{path:path}")
@lane("store")
def get_checkpoint_file(service: TheService, ref: str, path: str, range: Range = None) -> StreamingResponse:
    with service.database.reading() as session:
        stored = checkpoints.stored(checkpoints.find(session, ref))
    if not (files := [file for file in stored.files if file.path == path]):
        raise NotFound(f"checkpoint {ref} has no file '{path}'")
    return download(_store_of(service, stored, files), files[0].key, "application/octet-stream", range)


@router.get("/checkpoints/{ref}/archive")
@lane("store")
def get_checkpoint_archive(service: TheService, ref: str) -> StreamingResponse:
    """A tar of one folder that `dalsegno.load` opens, with the assets that lie outside the checkpoint's `uri`."""
    with service.database.reading() as session:
        checkpoint = checkpoints.find(session, ref)
        stored, saved_at = checkpoints.stored(checkpoint), checkpoint.saved_at
        name = f"{checkpoint.run_id}-step-{checkpoint.step}" if checkpoint.run_id else checkpoint.id
    archive = Archive(_store_of(service, stored, stored.files), stored.files, name, saved_at)
    return attachment(f"{name}.tar", "application/x-tar", archive.size, archive.pieces())


def _store_of(service: Service, stored: StoredCheckpoint, wanted: list[StoredFile]) -> Store:
    """A registered model's files are served only while they lie in the data roots."""
    if not stored.origin:
        return service.store
    store = open_store(stored.origin, patient=False)
    for file in wanted:
        if not within(store.uri(file.key), service.settings.data_roots):
            raise NotFound(f"checkpoint {stored.id} has no file '{file.path}'")
    return store


@router.put("/checkpoints/{ref}/pin")
def pin_checkpoint(service: TheService, who: Member, ref: str) -> schemas.Checkpoint:
    return _set_pin(service, who, ref, True)


@router.delete("/checkpoints/{ref}/pin")
def unpin_checkpoint(
    service: TheService,
    who: Member,
    ref: str,
    keep: Annotated[bool, Query(description="Refuse if its run's retention would delete it at once.")] = False,
) -> schemas.Checkpoint:
    return _set_pin(service, who, ref, False, keep)


def _set_pin(service: Service, who: Holder, ref: str, pinned: bool, keep: bool = False) -> schemas.Checkpoint:
    with service.deciding() as session:
        projects.permit(session, who, "pin" if pinned else "unpin", checkpoint := checkpoints.find(session, ref))
        checkpoint.pinned = pinned
        checkpoints.prune(session, checkpoint.run_id)
        if keep and checkpoint.status != "committed":
            raise Conflict(f"only its pin keeps checkpoint {checkpoint.id}, so unpinning would delete it")
        return views.checkpoint(session, checkpoint, service.store)


@router.get("/aliases")
def list_aliases(service: TheService, paging: Paging) -> schemas.Page[schemas.Alias]:
    with service.database.reading() as session:
        return paging.page(session, select(Alias), Alias.name, views.alias)


@router.put("/aliases/{name}")
def set_alias(service: TheService, who: Member, name: AliasName, body: schemas.AliasTarget) -> schemas.Alias:
    with service.deciding() as session:
        return views.alias(aliases.point(session, name.lstrip("@"), body, who))


@router.delete("/aliases/{name}", status_code=204)
def delete_alias(service: TheService, who: Member, name: AliasName) -> None:
    with service.deciding() as session:
        aliases.remove(session, name.lstrip("@"), who)


@router.get("/alias-limits")
def list_alias_limits(service: TheService, paging: Paging) -> schemas.Page[schemas.AliasLimit]:
    with service.database.reading() as session:
        return paging.page(session, select(AliasLimit), AliasLimit.name, lambda row: schemas.AliasLimit(**vars(row)))


@router.put("/alias-limits/{name}")
def limit_alias(service: TheService, who: Admin, name: AliasName, body: schemas.NewAliasLimit) -> schemas.AliasLimit:
    with service.database.deciding() as session:
        aliases.limit(session, name.lstrip("@"), body.to, who)
    return schemas.AliasLimit(name=name.lstrip("@"), to=body.to)


@router.delete("/alias-limits/{name}", status_code=204)
def lift_alias_limit(service: TheService, who: Admin, name: AliasName) -> None:
    with service.database.deciding() as session:
        aliases.limit(session, name.lstrip("@"), None, who)


@router.get("/aliases/{name}/history")
def get_alias_history(service: TheService, name: AliasName, paging: Paging) -> schemas.Page[schemas.AliasMove]:
    query = select(AliasMove).filter_by(name=name.lstrip("@"))
    with service.database.reading() as session:
        if not session.scalar(query.limit(1)):
            raise NotFound(f"there has never been an alias '{name}'")
        return paging.page(
            session, query, AliasMove.id, lambda row: schemas.AliasMove.model_validate(vars(row)), newest_first=True
        )
