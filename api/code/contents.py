"""What an archive of code holds, to be read. Its files stay bytes in memory, and only so much of each is shown."""

from __future__ import annotations

from typing import NamedTuple

from sqlalchemy.orm import Session

from dalsegno.code import archives, differences
from dalsegno.documents import storable
from dalsegno.schemas import CodeDifference, CodeText, Lineage
from dalsegno.storage.store import Store

from ..checkpoints import checkpoints
from ..errors import NotFound
from ..jobs import jobs
from . import uploads

SHOWN_BYTES, SHOWN_LINES = 256 << 10, 5000  # of a file
DIFFERENCE = {"lines": 5000, "line_length": 1000, "file_lines": 20_000, "work": 5_000_000}


class RunCode(NamedTuple):
    digest: str | None
    pins: list[str]
    lineage: Lineage | None


def files(store: Store, digest: str) -> dict[str, bytes]:
    try:
        content = store.read(key := archives.store_key(digest))
    except FileNotFoundError:
        raise NotFound(f"{store.uri(key)} is missing from the store") from None
    return {storable(path): text for path, (text, _) in archives.read(content).items()}


def text_of(store: Store, digest: str, path: str) -> CodeText:
    if (content := files(store, digest).get(path)) is None:
        raise NotFound(f"code {digest:.19} has no file '{path}'")
    if b"\0" in content:
        return CodeText(path=path, size=len(content), text=None, is_cut=False)
    shown = b"".join(content[:SHOWN_BYTES].splitlines(keepends=True)[:SHOWN_LINES])
    return CodeText(
        path=path, size=len(content), text=shown.decode("utf-8-sig", "replace"), is_cut=len(shown) < len(content)
    )


def of_run(session: Session, run_id: str) -> RunCode:
    code = uploads.stored(session, jobs.find(session, "run", run_id).spec.get("code"))
    lineage = next((one.lineage for one in checkpoints.committed(session, run_id)[-1:]), None)
    return RunCode(
        code.digest if code else None, (code.packages if code else None) or [], Lineage(**lineage) if lineage else None
    )


def difference(store: Store, a: RunCode, b: RunCode) -> CodeDifference:
    def side(code: RunCode) -> differences.Side:
        is_needed = a.digest != b.digest
        return differences.Side(files(store, code.digest) if code.digest and is_needed else {}, code.pins, code.lineage)

    return differences.between(side(a), side(b), differences.Allowance(**DIFFERENCE))
