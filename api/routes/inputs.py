"""What routes take besides their bodies: the service, the caller, and a page."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Path, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from dalsegno.errors import Problem, SpecError
from dalsegno.schemas import Caller, Page, Role

from .. import auth
from ..refusals import Forbidden
from ..service import Service

Item = TypeVar("Item")
COOKIE = "dalsegno_token"
_bearer = HTTPBearer(auto_error=False)


async def _service(request: Request) -> Service:
    return request.app.state.service


TheService = Annotated[Service, Depends(_service)]


async def _secret(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> str | None:
    """A browser sends the cookie with any page's request, but lets only our own pages add a header to it."""
    if bearer:
        return bearer.credentials
    cookie = request.cookies.get(COOKIE)
    if cookie and request.method not in ("GET", "HEAD") and request.headers.get("x-requested-with") != "dalsegno":
        raise Forbidden("with the sign-in cookie, a change also needs the header 'X-Requested-With: dalsegno'")
    return cookie


Secret = Annotated[str | None, Depends(_secret)]


def _identified(service: TheService, secret: Secret) -> Caller:
    with service.database.glancing() as connection:
        return auth.identify(connection, secret)


def _caller(role: Role) -> Any:
    """However many roles a route asks for, its token is looked up once."""

    async def name(caller: Annotated[Caller, Depends(_identified)]) -> str:
        return auth.permit(caller, role).name

    return Depends(name)


VIEWER, MEMBER, WORKER, ADMIN = _caller("viewer"), _caller("member"), _caller("worker"), _caller("admin")
Member = Annotated[str, MEMBER]
Admin = Annotated[str, ADMIN]
StepInPath = Annotated[int, Path(ge=0, le=2**53)]
IdempotencyKey = Annotated[str | None, Header(max_length=255, description="Repeating it gives the same result.")]


@dataclass
class _Paging:
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100
    cursor: Annotated[str | None, Query(description="`next_cursor` of the page before.")] = None

    def page(
        self,
        session: Session,
        query: Select[Any],
        key: InstrumentedAttribute[Any],
        show: Callable[[Any], Item],
        *,
        newest_first: bool = False,
    ) -> Page[Item]:
        return self.by_key(lambda window: session.scalars(window).all(), query, key, show, newest_first)

    def by_key(
        self,
        load: Callable[[Select[Any]], Sequence[Any]],
        query: Select[Any],
        key: InstrumentedAttribute[Any],
        show: Callable[[Any], Item],
        newest_first: bool,
    ) -> Page[Item]:
        """Pages go by a unique key, so rows that arrive in between shift nothing."""
        if self.cursor is not None:
            after = self.cursor if key.type.python_type is str else whole_number(self.cursor)
            query = query.where(key < after if newest_first else key > after)
        rows = load(query.order_by(key.desc() if newest_first else key).limit(self.limit + 1))
        more = str(getattr(rows[-2], key.key)) if len(rows) > self.limit else None
        return Page(items=[show(row) for row in rows[: self.limit]], next_cursor=more)

    def by_position(self, fetch: Callable[[int, int], Iterable[Item]]) -> Page[Item]:
        """For an order that has no unique key. `fetch` takes an offset and a count."""
        offset = 0 if self.cursor is None else whole_number(self.cursor)
        items = list(fetch(offset, self.limit + 1))
        more = str(offset + self.limit) if len(items) > self.limit else None
        return Page(items=items[: self.limit], next_cursor=more)


Paging = Annotated[_Paging, Depends()]


def whole_number(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 19):
        raise SpecError(Problem("cursor", "pass back a cursor that this route gave"))
    return int(cursor)
