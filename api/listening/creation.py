"""A new test. It gets copies of its sounds, so that nothing that happens to the two runs can change it."""

from __future__ import annotations

import secrets
from collections.abc import Sequence

from dalsegno import schemas
from dalsegno.documents import storable
from dalsegno.errors import Problem, SpecError
from dalsegno.storage.store import Store

from ..access import projects
from ..access.auth import Holder
from ..db.database import Database
from ..db.tables import Garbage, ListeningPair, ListeningTest, new_id, now
from . import pairing, sources, tally

MOST_PAIRS, MOST_BYTES = 1000, 2 << 30


def folder(test_id: str) -> str:
    return f"listening/{test_id}"


def new_seed() -> str:
    return secrets.token_hex(16)


def create(database: Database, store: Store, who: Holder, wanted: schemas.NewListeningTest) -> str:
    """Gives its id. The store is read and written outside any transaction."""
    with database.reading() as session:
        found = pairing.choose(sources.find(session, "a", wanted.a), sources.find(session, "b", wanted.b))
        project = wanted.project or found.b.project
        projects.require_member(session, who, project, "give your own with --project")
    a, b, test_id = found.a.side, found.b.side, new_id("l")
    try:
        pairs = _copy(store, found, test_id)
        test = ListeningTest(
            id=test_id,
            name=wanted.name or f"{a.name} at step {a.step} against {b.name} at step {b.step}",
            question=wanted.question,
            project=project,
            owner=who.name,
            a=a.model_dump(),
            b=b.model_dump(),
            match_levels=wanted.match_levels,
            warnings=_warnings(found, pairs),
            seed=new_seed(),
            finished=[],
            created_at=now(),
            pairs=pairs,
        )
        with database.deciding() as session:
            projects.permit(session, who, "create", test, a=wanted.a, b=wanted.b)
            session.add(test)
    except Exception:
        with database.recording() as session:
            session.add(Garbage(key=folder(test_id)))
        raise
    return test_id


def _copy(store: Store, found: pairing.Pairing, test_id: str) -> list[ListeningPair]:
    if len(found.matches) > MOST_PAIRS:
        raise SpecError(Problem("", f"the two have {len(found.matches):,} pairs, and a test may have {MOST_PAIRS:,}"))
    pairs, size = [], 0
    for match in found.matches:
        sounds = [_read(store, field, one, match.name) for field, one in (("a", found.a), ("b", found.b))]
        if sounds[0] == sounds[1]:
            continue
        if (size := size + sum(map(len, sounds))) > MOST_BYTES:
            raise SpecError(Problem("", f"a test's sounds may take {MOST_BYTES >> 30} GiB, and these take more"))
        keys = [f"{folder(test_id)}/{secrets.token_hex(12)}" for _ in sounds]  # which say nothing of the side
        for key, sound in zip(keys, sounds, strict=True):
            store.write(key, sound)
        about = {field: text and storable(text) for field, text in match._asdict().items()}
        pairs.append(ListeningPair(**about, key_a=keys[0], key_b=keys[1]))
    if not pairs:
        raise SpecError(Problem("b", "its sounds are the same as those of a, byte for byte"))
    return pairs


def _read(store: Store, field: str, source: sources.Source, name: str) -> bytes:
    try:
        return store.read(f"{source.folder}/{name}")
    except FileNotFoundError:
        raise SpecError(Problem(field, f"its sample '{name}' is missing from the store")) from None


def _warnings(found: pairing.Pairing, pairs: Sequence[ListeningPair]) -> list[str]:
    told = []
    if found.unmatched:
        told.append(f"samples that the other side has no match for are left out: {found.unmatched:,}")
    if identical := len(found.matches) - len(pairs):
        told.append(f"pairs whose two sounds are the same, byte for byte, are left out: {identical:,}")
    if len(pairs) < tally.FEWEST_PAIRS:
        told.append(
            f"with fewer than {tally.FEWEST_PAIRS} pairs, no number of listeners can show that one side is better; "
            "raise samples.count in the runs' specs"
        )
    return told
