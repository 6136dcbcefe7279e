"""Tokens and roles. Only a token's hash is stored."""

from __future__ import annotations

import hashlib
import secrets
from datetime import datetime

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.orm import Session

from dalsegno.errors import DalSegnoError
from dalsegno.schemas import Caller, Role

from .refusals import Conflict, Forbidden, NotFound, Unauthorized
from .tables import Token, new_id, now

# Who may do what each role may.
HOLDERS: dict[Role, tuple[Role, ...]] = {
    "viewer": ("viewer", "member", "admin"),
    "member": ("member", "admin"),
    "worker": ("worker", "admin"),
    "admin": ("admin",),
}
_VALID = select(Token.name, Token.role, Token.expires_at).filter_by(digest=bindparam("digest"), revoked_at=None)


def new_secret() -> str:
    return f"ds_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def issue(session: Session, name: str, role: Role, secret: str, expires_at: datetime | None = None) -> Token:
    token = Token(id=new_id("t"), name=name, role=role, digest=_digest(secret), created_at=now(), expires_at=expires_at)
    session.add(token)
    return token


def _has_an_admin(session: Session) -> bool:
    """One whose token does not expire, so that nobody is locked out later."""
    return session.scalar(select(Token).filter_by(role="admin", revoked_at=None, expires_at=None).limit(1)) is not None


def admit_first(session: Session, secret: str | None) -> None:
    """Make the token that the API was given an admin's. One that was revoked stays revoked."""
    if secret and not session.scalar(select(Token).filter_by(digest=_digest(secret))):
        issue(session, "admin", "admin", secret)
    if not _has_an_admin(session):
        raise DalSegnoError("there is no admin token; set DALSEGNO_TOKEN to a new, long, random one")


def identify(database: Session | Connection, secret: str | None) -> Caller:
    """Every request asks the database, so that a revoked token stops working at once on every replica."""
    if not secret:
        raise Unauthorized("send a token, as 'Authorization: Bearer TOKEN'")
    token = database.execute(_VALID, {"digest": _digest(secret)}).one_or_none()
    if token is None:
        raise Unauthorized("this token is unknown or revoked")
    if token.expires_at and token.expires_at <= now():
        raise Unauthorized(f"this token expired on {token.expires_at:%F at %T} UTC")
    return Caller(name=token.name, role=token.role)


def permit(caller: Caller, role: Role) -> Caller:
    if caller.role not in HOLDERS[role]:
        raise Forbidden(f"this needs the role {role}, and the token's is {caller.role}")
    return caller


def authorize(session: Session, secret: str | None, role: Role) -> Caller:
    return permit(identify(session, secret), role)


def revoke(session: Session, token_id: str) -> None:
    token = session.get(Token, token_id)
    if token is None:
        raise NotFound(f"there is no token '{token_id}'")
    token.revoked_at = token.revoked_at or now()
    if not _has_an_admin(session):
        raise Conflict("this is the last admin token that does not expire; make another first")
