"""Tokens and roles. Only a token's hash is stored."""

from __future__ import annotations

import hashlib
import secrets
import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from pydantic import SecretStr
from sqlalchemy import Connection, bindparam, select
from sqlalchemy.orm import Session

from dalsegno.errors import DalSegnoError
from dalsegno.schemas import Caller, Role

from ..accounts import audit
from ..db.database import Database
from ..db.tables import Token, new_id, now
from ..errors import Conflict, Forbidden, NotFound, Unauthorized

REMEMBERED_SECONDS = 3
WORKERS_GRACE = timedelta(hours=1)  # after its token has expired, for a worker to save its jobs and leave
# Who may do what each role may.
HOLDERS: dict[Role, tuple[Role, ...]] = {
    "viewer": ("viewer", "member", "admin"),
    "member": ("member", "admin"),
    "worker": ("worker", "admin"),
    "admin": ("admin",),
}
IN_USE_SECONDS, MOST_RENEWED = 60, 5000
_VALID = select(Token.digest, Token.name, Token.role, Token.expires_at, Token.run_code, Token.id).where(
    Token.digest.in_(bindparam("digests", expanding=True)), Token.revoked_at.is_(None)
)


class Holder(NamedTuple):
    """Whose a token is."""

    name: str
    role: Role
    expires_at: datetime | None
    run_code: bool
    token_id: str | None

    def expiry(self, grace: timedelta = timedelta()) -> str | None:
        """The news that the token has expired, if it has."""
        if self.expires_at and self.expires_at + grace <= now():
            return f"this token expired on {self.expires_at:%F at %T} UTC"
        return None


_SETTINGS = Holder("the API's settings", "admin", None, False, None)


def new_secret() -> str:
    return f"ds_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def issue(
    session: Session,
    who: Holder,
    name: str,
    role: Role,
    secret: str,
    expires_at: datetime | None = None,
    run_code: bool = False,
) -> Token:
    token = Token(id=new_id("t"), name=name, role=role, digest=_digest(secret), created_at=now(), expires_at=expires_at)
    token.run_code = run_code
    session.add(token)
    audit.record(session, who, "token.create", token.id, name=name, role=role, run_code=run_code or None)
    return token


def _has_an_admin(session: Session) -> bool:
    """One whose token does not expire, so that nobody is locked out later."""
    return session.scalar(select(Token).filter_by(role="admin", revoked_at=None, expires_at=None).limit(1)) is not None


def ensure_an_admin(session: Session, secret: str | None) -> None:
    """Make the token that the API was given an admin's. One that was revoked stays revoked."""
    if secret and not session.scalar(select(Token).filter_by(digest=_digest(secret))):
        issue(session, _SETTINGS, "admin", "admin", secret)
    if not _has_an_admin(session):
        raise DalSegnoError("there is no admin token; set DALSEGNO_TOKEN to a new, long, random one")


def adopt(session: Session, role: Role, given: SecretStr | None) -> None:
    """Give a token from the API's settings this role. One that is known keeps its own, or stays revoked."""
    secret = given.get_secret_value().strip() if given else None
    if secret and not session.scalar(select(Token).filter_by(digest=_digest(secret))):
        issue(session, _SETTINGS, role, role, secret)


def _look_up(database: Session | Connection, secret: str | None, others: Iterable[str] = ()) -> dict[str, Holder]:
    """By digest: this token's holder, and those of the other digests that are valid."""
    if not secret:
        raise Unauthorized("send a token, as 'Authorization: Bearer TOKEN'")
    found = {row[0]: Holder(*row[1:]) for row in database.execute(_VALID, {"digests": [_digest(secret), *others]})}
    if _digest(secret) not in found:
        raise Unauthorized("this token is unknown or revoked")
    return found


class Callers:
    """Remembers valid tokens for a moment, since looking one up is a third of the cost of a poll.

    When one has to be looked up again, so are all that are in use, in the same query.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: dict[str, tuple[float, Holder]] = {}  # by digest
        self._used_at: dict[str, float] = {}

    def recall(self, secret: str | None) -> Holder | None:
        digest, moment = _digest(secret or ""), time.monotonic()
        if (seen := self._seen.get(digest)) is None:
            return None
        self._used_at[digest] = moment
        return seen[1] if moment - seen[0] < REMEMBERED_SECONDS else None

    def look_up(self, secret: str | None) -> Holder:
        if holder := self.recall(secret):  # another request has seen to it while this one waited
            return holder
        digest, asked_at = _digest(secret or ""), time.monotonic()
        used = self._used_at.copy() if digest in self._seen else {}
        others = (other for other, moment in used.items() if asked_at - moment < IN_USE_SECONDS)
        self._seen.pop(digest, None)  # so a revoked token costs one such query, and no more
        with self._database.single_query() as connection:
            found = _look_up(connection, secret, islice(others, MOST_RENEWED))
        self._seen.update({one: (asked_at, holder) for one, holder in found.items()})
        return found[digest]

    def revoke(self, who: Holder, token_id: str) -> None:
        with self._database.deciding() as session:
            token = session.get(Token, token_id)
            if token is None:
                named = ", ".join(session.scalars(select(Token.id).filter_by(name=token_id, revoked_at=None).limit(10)))
                raise NotFound(
                    f"there is no token '{token_id}'" + (named and f"; give the id of one so named: {named}")
                )
            token.revoked_at = token.revoked_at or now()
            audit.record(session, who, "token.revoke", token.id, name=token.name, role=token.role)
            if not _has_an_admin(session):
                raise Conflict("this is the last admin token that does not expire; make another first")


def permit(holder: Holder, role: Role) -> Caller:
    if expiry := holder.expiry(WORKERS_GRACE if role == holder.role == "worker" else timedelta()):
        raise Unauthorized(expiry)
    if holder.role not in HOLDERS[role]:
        raise Forbidden(f"this needs the role {role}, and the token's is {holder.role}")
    return Caller(name=holder.name, role=holder.role)


def authorize(session: Session, secret: str | None, role: Role) -> Caller:
    return permit(_look_up(session, secret)[_digest(secret or "")], role)
