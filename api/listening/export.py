"""The votes as a manifest of preference pairs, in one archive with its sounds."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

from sqlalchemy.orm import Session

from dalsegno.storage.store import Store

from ..db.tables import ListeningTest
from ..errors import Conflict, NotFound
from . import tally, voting

MANIFEST = "pairs.jsonl"


class Row(NamedTuple):
    cells: dict[str, Any]
    keys: dict[str, str]  # in the store, by the path that the cells give


def rows(session: Session, test: ListeningTest, listener: str) -> list[Row]:
    """One for each pair on which a side has more votes. Its weight is that lead, as a share of the pair's votes."""
    if not voting.is_revealed(test, listener):
        raise Conflict(f"the votes of listening test {test.id} would tell you its sides; finish or close it first")
    cast, found = voting.votes_by_pair(session, test), []
    for number, pair in enumerate(test.pairs, 1):
        votes = tally.count(cast[pair.id].values())
        if votes.a != votes.b:
            a, b = (f"{test.id}/{number}-{side}{posixpath.splitext(pair.name)[1]}" for side in "ab")
            sides = {"chosen": b, "rejected": a} if votes.b > votes.a else {"chosen": a, "rejected": b}
            text = {"text": pair.prompt} if pair.prompt else {}
            about = {"weight": round(abs(2 * tally.share_of_b(votes) - 1), 4), "group": pair.caption or pair.name}
            found.append(Row(sides | text | about, {a: pair.key_a, b: pair.key_b}))
    if not found:
        raise Conflict(f"in listening test {test.id}, no pair has more votes for one side than for the other")
    return found


def write(store: Store, found: Sequence[Row], file: IO[bytes]) -> None:
    with ZipFile(file, "w") as archive:
        archive.writestr(MANIFEST, "".join(f"{json.dumps(row.cells)}\n" for row in found))
        for path, key in (item for row in found for item in row.keys.items()):
            archive.writestr(path, b"".join(sound(store, key)))


def sound(store: Store, key: str) -> Iterator[bytes]:
    try:
        yield from store.stream(key)
    except FileNotFoundError:
        raise NotFound("this test's sounds are gone from the store; its votes and its tally are kept") from None
