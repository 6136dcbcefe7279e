"""Archives of code, and who may use them."""

from __future__ import annotations

import hashlib

from sqlalchemy.orm import Session

from dalsegno.code import archives
from dalsegno.errors import DataError, Problem, SpecError
from dalsegno.spec import RunSpec
from dalsegno.storage.store import Store
from dalsegno.wire.protocol import StoredCode

from ..access import secrets
from ..db.tables import Code
from ..errors import Forbidden, NotFound


def require_right(may_run_code: bool, what: str) -> None:
    if not may_run_code:
        raise Forbidden(f"{what} needs a token that may run code; an admin makes one with `tokens create --run-code`")


def keep(store: Store, digest: str, content: bytes) -> None:
    if (actual := f"sha256:{hashlib.sha256(content).hexdigest()}") != digest:
        raise SpecError(Problem("digest", f"that of the body is {actual}"))
    try:
        archives.read(content)
    except DataError as error:
        raise SpecError(Problem("code", str(error).removeprefix("code: "))) from None
    store.write(archives.store_key(digest), content)


def record(session: Session, digest: str, size: int, commit: str | None, dirty: bool, owner: str) -> Code:
    """The same files keep their first labels, unless they have since been committed."""
    code = session.get(Code, digest) or Code(digest=digest, size=size, owner=owner, commit=commit, dirty=dirty)
    if commit and not dirty and (code.dirty or not code.commit):
        code.commit, code.dirty = commit, False
    session.add(code)
    session.flush()
    return code


def find(session: Session, digest: str) -> Code:
    if code := session.get(Code, digest):
        return code
    raise NotFound(f"no code {digest} has been uploaded")


def stored(session: Session, digest: str | None) -> StoredCode | None:
    code = session.get(Code, digest) if digest else None
    return StoredCode(digest=digest, packages=code.packages if code else None) if digest else None


def require_present(session: Session, spec: RunSpec) -> None:
    """Its code and its secrets."""
    named = {"code": spec.code, "evaluation.code": spec.evaluation.code}
    problems = [
        Problem(field, f"no code {digest} has been uploaded; name its folder in its place")
        for field, digest in named.items()
        if digest and not session.get(Code, digest)
    ]
    if problems := [*problems, *secrets.missing(session, spec.project, spec.secrets)]:
        raise SpecError(*problems)
