"""Blind listening tests. A listener is the name of a token."""

from __future__ import annotations

from itertools import chain
from tempfile import TemporaryFile
from typing import Any

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from sqlalchemy import select

from dalsegno import schemas

from ..db.tables import ListeningTest
from ..listening import creation, export, voting
from .inputs import VIEWER, Member, Paging, TheService, Viewer
from .lanes import LaneRoute, lane, piece_by_piece
from .replies import read_back

router = APIRouter(prefix="/listening-tests", tags=["listening"], dependencies=[VIEWER], route_class=LaneRoute)
_ZIP: dict[str, Any] = {"content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}}


@router.post("", status_code=201)
@lane("store")
def create_listening_test(service: TheService, who: Member, body: schemas.NewListeningTest) -> schemas.ListeningTest:
    """Pair the sounds that two models have made of the same examples."""
    return get_listening_test(service, who, creation.create(service.database, service.store, who, body))


@router.get("")
def list_listening_tests(
    service: TheService, who: Viewer, paging: Paging, project: str | None = None
) -> schemas.Page[schemas.ListeningTest]:
    """Newest first."""
    query = select(ListeningTest).filter_by(**{"project": project} if project else {})
    with service.database.reading() as session:
        return paging.page(
            session, query, ListeningTest.number, lambda row: voting.show(session, row, who.name), newest_first=True
        )


@router.get("/{test_id}")
def get_listening_test(service: TheService, who: Viewer, test_id: str) -> schemas.ListeningTest:
    """With its results, once you have finished it or it is closed."""
    with service.database.reading() as session:
        return voting.show(session, voting.find(session, test_id), who.name)


@router.get("/{test_id}/pairs")
def list_listening_pairs(
    service: TheService, who: Viewer, test_id: str, paging: Paging
) -> schemas.Page[schemas.ListeningPair]:
    """In your own order, with your votes."""
    with service.database.reading() as session:
        pairs = voting.show_pairs(session, voting.find(session, test_id), who.name)
    return paging.by_position(lambda offset, count: pairs[offset : offset + count])


@router.get("/{test_id}/pairs/{number}/{position}", response_class=StreamingResponse)
@lane("store")
def get_listening_sound(
    service: TheService, who: Viewer, test_id: str, number: int, position: schemas.Position
) -> StreamingResponse:
    """Always whole, and with no name, size or date that would tell its side."""
    with service.database.reading() as session:
        dealt = voting.dealt(voting.find(session, test_id), who.name, number)
    pieces = export.sound(service.store, dealt.key(position))
    body = piece_by_piece("store", chain([next(pieces, b"")], pieces))  # a failure comes before the status
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}  # each listener gets another
    return StreamingResponse(body, 200, headers, dealt.pair.media_type)


@router.put("/{test_id}/pairs/{number}/vote", status_code=204)
def vote(service: TheService, who: Member, test_id: str, number: int, body: schemas.NewVote) -> None:
    """It replaces your earlier vote on this pair."""
    with service.database.deciding() as session:
        voting.vote(session, who, voting.find(session, test_id), number, body.choice)


@router.post("/{test_id}/finish")
def finish_listening_test(service: TheService, who: Member, test_id: str) -> schemas.ListeningTest:
    """Make your votes final, and see the results."""
    with service.database.deciding() as session:
        voting.finish(session, who, test := voting.find(session, test_id))
        return voting.show(session, test, who.name)


@router.post("/{test_id}/close")
def close_listening_test(service: TheService, who: Member, test_id: str) -> schemas.ListeningTest:
    """End the voting for good, and show the results to everyone."""
    with service.database.deciding() as session:
        voting.close(session, who, test := voting.find(session, test_id))
        return voting.show(session, test, who.name)


@router.get("/{test_id}/export", response_class=StreamingResponse, responses={200: _ZIP})
@lane("store")
def export_listening_test(service: TheService, who: Viewer, test_id: str) -> StreamingResponse:
    """A ZIP archive of `pairs.jsonl`, which audio_diffusion tunes on, and its sounds."""
    with service.database.reading() as session:
        rows = export.rows(session, voting.find(session, test_id), who.name)
    export.write(service.store, rows, file := TemporaryFile())  # noqa: SIM115 - `read_back` closes it
    headers = {"Content-Length": str(file.tell()), "Content-Disposition": f'attachment; filename="{test_id}.zip"'}
    return StreamingResponse(piece_by_piece("store", read_back(file)), 200, headers, "application/zip")


@router.delete("/{test_id}", status_code=204)
def delete_listening_test(service: TheService, who: Member, test_id: str) -> None:
    """With its votes, and its copies of the sounds."""
    with service.database.deciding() as session:
        voting.delete(session, who, voting.find(session, test_id))
