"""Checkpoints, their files, pins and aliases."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Path
from fastapi.responses import StreamingResponse
from sqlalchemy import select

from dalsegno import schemas
from dalsegno.errors import Problem, SpecError

from .. import checkpoints, jobs, views
from ..refusals import NotFound
from ..service import Service
from ..tables import Alias, Checkpoint
from .downloads import download
from .inputs import MEMBER, VIEWER, Paging, TheService

router = APIRouter(tags=["checkpoints"], dependencies=[VIEWER])
AliasName = Annotated[str, Path(pattern=r"^@?\w[\w.\-]*$", max_length=100)]


@router.get("/runs/{run_id}/checkpoints")
def list_checkpoints(service: TheService, run_id: str, paging: Paging) -> schemas.Page[schemas.Checkpoint]:
    query = select(Checkpoint).filter_by(run_id=run_id, status="committed")
    with service.database.reading() as session:
        jobs.find(session, "run", run_id)
        return paging.page(session, query, Checkpoint.step, lambda row: views.checkpoint(row, service.store))


@router.get("/checkpoints/{ref}")
def get_checkpoint(service: TheService, ref: str) -> schemas.Checkpoint:
    with service.database.reading() as session:
        return views.checkpoint(checkpoints.find(session, ref), service.store)


@router.get("/checkpoints/{ref}/files/{path:path}")
def get_checkpoint_file(service: TheService, ref: str, path: str) -> StreamingResponse:
    with service.database.reading() as session:
        keys = {file.path: file.key for file in checkpoints.files(checkpoints.find(session, ref))}
    if path not in keys:
        raise NotFound(f"checkpoint {ref} has no file '{path}'")
    return download(service.store, keys[path], "application/octet-stream")


@router.put("/checkpoints/{ref}/pin", dependencies=[MEMBER])
def pin_checkpoint(service: TheService, ref: str) -> schemas.Checkpoint:
    return _set_pin(service, ref, True)


@router.delete("/checkpoints/{ref}/pin", dependencies=[MEMBER])
def unpin_checkpoint(service: TheService, ref: str) -> schemas.Checkpoint:
    return _set_pin(service, ref, False)


def _set_pin(service: Service, ref: str, pinned: bool) -> schemas.Checkpoint:
    with service.deciding() as session:
        checkpoint = checkpoints.find(session, ref)
        checkpoint.pinned = pinned
        checkpoints.prune(session, checkpoint.run_id)
        return views.checkpoint(checkpoint, service.store)


@router.get("/aliases")
def list_aliases(service: TheService, paging: Paging) -> schemas.Page[schemas.Alias]:
    with service.database.reading() as session:
        return paging.page(session, select(Alias), Alias.name, views.alias)


@router.put("/aliases/{name}", dependencies=[MEMBER])
def set_alias(service: TheService, name: AliasName, body: schemas.AliasTarget) -> schemas.Alias:
    with service.deciding() as session:
        try:
            checkpoint = checkpoints.find(session, body.checkpoint)
        except NotFound as error:
            raise SpecError(Problem("checkpoint", str(error))) from None
        alias = session.get(Alias, name.lstrip("@")) or Alias(name=name.lstrip("@"))
        before, alias.checkpoint = alias.checkpoint, checkpoint
        session.add(alias)
        if before:
            checkpoints.prune(session, before.run_id)
        return views.alias(alias)


@router.delete("/aliases/{name}", status_code=204, dependencies=[MEMBER])
def delete_alias(service: TheService, name: AliasName) -> None:
    with service.deciding() as session:
        alias = session.get(Alias, name.lstrip("@"))
        if alias is None:
            raise NotFound(f"there is no alias '{name}'")
        run_id = alias.checkpoint.run_id
        session.delete(alias)
        checkpoints.prune(session, run_id)
