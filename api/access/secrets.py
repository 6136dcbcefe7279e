"""Projects' secrets. They are stored encrypted, and leave the API only for the nodes of a job that names them."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import SecretStr
from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.errors import DalSegnoError, Problem

from ..db.tables import Secret, now
from ..errors import Conflict

if TYPE_CHECKING:  # an API with no secrets never needs it
    from cryptography.fernet import MultiFernet

MOST_BYTES = 32 << 10
SHORTEST_KEY = 32


class Vault:
    def __init__(self, keys: SecretStr | None) -> None:
        """The first key encrypts, and any may decrypt."""
        self._keys = [key.strip() for key in keys.get_secret_value().split(",")] if keys else []
        if any(len(key) < SHORTEST_KEY for key in self._keys):
            raise DalSegnoError(f"DALSEGNO_SECRET_KEY: give {SHORTEST_KEY} characters or more: openssl rand -hex 32")

    @cached_property
    def _cipher(self) -> MultiFernet:
        from cryptography.fernet import Fernet, MultiFernet

        if not self._keys:
            raise Conflict("the API has no DALSEGNO_SECRET_KEY to keep secrets with; an admin must give it one")
        return MultiFernet(Fernet(base64.urlsafe_b64encode(hashlib.sha256(k.encode()).digest())) for k in self._keys)

    def put(self, session: Session, project: str, name: str, value: str, who: str) -> Secret:
        encrypted = self._cipher.encrypt(value.encode())
        return session.merge(Secret(project=project, name=name, encrypted=encrypted, set_by=who, set_at=now()))

    def reveal(self, session: Session, project: str, names: Sequence[str]) -> dict[str, str]:
        """Raises Conflict if one cannot be had."""
        from cryptography.fernet import InvalidToken

        if problem := next(missing(session, project, names), None):
            raise Conflict(str(problem))
        try:
            return {
                name: self._cipher.decrypt(session.get_one(Secret, (project, name)).encrypted).decode()
                for name in names
            }
        except InvalidToken:
            raise Conflict("secrets: they were set under another DALSEGNO_SECRET_KEY; set them again") from None


def missing(session: Session, project: str, names: Sequence[str]) -> Iterator[Problem]:
    known = set(session.scalars(select(Secret.name).filter_by(project=project))) if names else set()
    for name in names:
        if name not in known:
            yield Problem("secrets", f"the project '{project}' has no {name}; add it with `dalsegno secrets set`")
