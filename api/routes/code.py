"""Archives of users' code."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Response

from dalsegno import schemas
from dalsegno.code.archives import store_key

from ..accounts import audit
from ..code import contents, uploads
from ..db.tables import now
from ..storage import garbage
from .downloads import download
from .inputs import VIEWER, MayRunCode, Member, TheService, raw_body
from .lanes import LaneRoute, lane

router = APIRouter(prefix="/code", tags=["code"], dependencies=[VIEWER], route_class=LaneRoute)
TAR = "application/x-tar"
Digest = Annotated[str, Path(pattern=r"^sha256:[0-9a-f]{64}$")]
RunInQuery = Annotated[str, Query(max_length=200, description="A run's id.")]
_ARCHIVE = {"required": True, "content": {TAR: {"schema": {"type": "string", "format": "binary"}}}}


@router.put("/{digest}", openapi_extra={"requestBody": _ARCHIVE})
@lane("store")
def upload_code(
    service: TheService,
    who: Member,
    may_run_code: MayRunCode,
    digest: Digest,
    content: Annotated[bytes, Depends(raw_body)],
    commit: Annotated[str | None, Query(pattern=r"^[0-9a-f]{7,64}$")] = None,
    dirty: bool = False,
) -> schemas.Code:
    """An uncompressed tar of plain files, under its SHA-256."""
    uploads.require_right(may_run_code, "uploading code")
    began = now()
    uploads.keep(service.store, digest, content)
    with service.database.deciding() as session:
        garbage.require_spared(session, [store_key(digest)], began)
        audit.record(session, who, "code.upload", digest, commit=commit)
        return schemas.Code.model_validate(
            uploads.record(session, digest, len(content), commit, dirty, who.name), from_attributes=True
        )


@router.get("/difference")
@lane("store")
def get_code_difference(service: TheService, a: RunInQuery, b: RunInQuery) -> schemas.CodeDifference:
    """From the code and packages of one run to those of another. What is too long to show has a `note`."""
    with service.database.reading() as session:
        sides = contents.of_run(session, a), contents.of_run(session, b)
    return contents.difference(service.store, *sides)


@router.get("/{digest}")
def get_code(service: TheService, digest: Digest) -> schemas.Code:
    with service.database.reading() as session:
        return schemas.Code.model_validate(uploads.find(session, digest), from_attributes=True)


@router.get("/{digest}/archive")
@lane("store")
def get_code_archive(service: TheService, digest: Digest) -> Response:
    return download(service.store, store_key(get_code(service, digest).digest), TAR, None)


@router.get("/{digest}/files")
@lane("store")
def list_code_files(service: TheService, digest: Digest) -> schemas.Page[schemas.CodeFile]:
    """All of them, on one page."""
    files = contents.files(service.store, get_code(service, digest).digest)
    return schemas.Page(items=[schemas.CodeFile(path=path, size=len(files[path])) for path in sorted(files)])


@router.get("/{digest}/text")
@lane("store")
def get_code_text(
    service: TheService, digest: Digest, path: Annotated[str, Query(max_length=4096)]
) -> schemas.CodeText:
    """The start of one file, as text. The archive has all of it."""
    return contents.text_of(service.store, get_code(service, digest).digest, path)
