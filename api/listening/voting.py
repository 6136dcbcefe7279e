"""A test as one listener meets it. Whoever may still vote is told nothing that depends on which side is which."""

from __future__ import annotations

import hmac
from collections import defaultdict
from typing import Literal, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno import schemas
from dalsegno.schemas import Choice, Position, Side

from ..access import projects
from ..access.auth import Holder
from ..accounts import audit
from ..db.tables import Garbage, ListeningPair, ListeningTest, ListeningVote, now
from ..errors import Conflict, NotFound
from . import creation, tally


class Dealt(NamedTuple):
    """A pair, as one listener gets it."""

    pair: ListeningPair
    sides: dict[Position, Side]

    def key(self, position: Position) -> str:
        return self.pair.key_a if self.sides[position] == "a" else self.pair.key_b


def find(session: Session, test_id: str) -> ListeningTest:
    if test := session.scalar(select(ListeningTest).filter_by(id=test_id)):
        return test
    raise audit.absence(session, "listening", test_id, "listening test")


def deal(test: ListeningTest, listener: str) -> list[Dealt]:
    """Always the same for one listener. Each side comes first in half of the pairs, so a liking for either position
    favours neither."""

    def draw(*about: str) -> bytes:
        return hmac.digest(test.seed.encode(), repr((listener, *about)).encode(), "sha256")

    half = (len(test.pairs) + draw("odd one")[0] % 2) // 2
    swapped = set(sorted(test.pairs, key=lambda pair: draw("side", pair.name))[:half])
    return [
        Dealt(pair, {"first": "b", "second": "a"} if pair in swapped else {"first": "a", "second": "b"})
        for pair in sorted(test.pairs, key=lambda pair: draw("order", pair.name))
    ]


def dealt(test: ListeningTest, listener: str, number: int) -> Dealt:
    if not 1 <= number <= len(test.pairs):
        raise NotFound(f"the pairs of listening test {test.id} go from 1 to {len(test.pairs)}")
    return deal(test, listener)[number - 1]


def is_revealed(test: ListeningTest, listener: str) -> bool:
    """A tally that moved with each vote would tell the sides, so nobody both sees it and votes."""
    return test.closed_at is not None or listener in test.finished


def votes_by_pair(session: Session, test: ListeningTest) -> dict[int, dict[str, str]]:
    """What each listener preferred."""
    cast = select(ListeningVote.pair_id, ListeningVote.listener, ListeningVote.preferred).join(ListeningPair)
    found: dict[int, dict[str, str]] = defaultdict(dict)
    for pair_id, listener, preferred in session.execute(cast.where(ListeningPair.test_id == test.id)):
        found[pair_id][listener] = preferred
    return found


def vote(session: Session, who: Holder, test: ListeningTest, number: int, choice: Choice) -> None:
    """It replaces the listener's earlier one. The audit log gets only their first vote in a test."""
    projects.require_member(session, who, test.project)
    if is_revealed(test, who.name):
        why = "is closed" if test.closed_at else f"has shown {who.name} its results"
        raise Conflict(f"listening test {test.id} {why}, so a vote would not be blind")
    pair, sides = dealt(test, who.name, number)
    own = select(ListeningVote.pair_id).filter_by(listener=who.name).join(ListeningPair).filter_by(test_id=test.id)
    if session.scalar(own.limit(1)) is None:
        projects.permit(session, who, "vote", test)
    preferred: Literal["a", "b", "tie"] = "tie" if choice == "tie" else sides[choice]
    session.merge(ListeningVote(pair_id=pair.id, listener=who.name, preferred=preferred))


def finish(session: Session, who: Holder, test: ListeningTest) -> None:
    projects.permit(session, who, "finish", test)
    test.finished = sorted({*test.finished, who.name})


def close(session: Session, who: Holder, test: ListeningTest) -> None:
    projects.permit(session, who, "close", test)
    test.closed_at = test.closed_at or now()


def delete(session: Session, who: Holder, test: ListeningTest) -> None:
    projects.permit(session, who, "delete", test)
    session.add(Garbage(key=creation.folder(test.id)))
    session.delete(test)


def show(session: Session, test: ListeningTest, listener: str) -> schemas.ListeningTest:
    cast, by_listener = votes_by_pair(session, test), defaultdict(list)
    for votes in cast.values():
        for name, preferred in votes.items():
            by_listener[name].append(preferred)
    by_pair = [tally.count(votes.values()) for votes in cast.values()]
    results = schemas.ListeningResults(
        votes=tally.count(one for own in by_listener.values() for one in own),
        by_listener={name: tally.count(own) for name, own in sorted(by_listener.items())},
        preference=tally.preference(by_pair),
        decided=sum(one.a != one.b for one in by_pair),
    )
    shown = {
        "pairs": len(test.pairs),
        "voted": {name: len(own) for name, own in sorted(by_listener.items())},
        "results": results if is_revealed(test, listener) else None,
    }
    stored = {field: getattr(test, field) for field in schemas.ListeningTest.model_fields.keys() - shown}
    return schemas.ListeningTest.model_validate(stored | shown)


def show_pairs(session: Session, test: ListeningTest, listener: str) -> list[schemas.ListeningPair]:
    cast, shown = votes_by_pair(session, test), []
    for number, (pair, sides) in enumerate(deal(test, listener), 1):
        url, votes = f"/listening-tests/{test.id}/pairs/{number}", cast[pair.id]
        choices: dict[str, Choice] = {"tie": "tie", sides["first"]: "first", sides["second"]: "second"}
        result = schemas.PairResult(name=pair.name, first=sides["first"], votes=tally.count(votes.values()))
        shown.append(
            schemas.ListeningPair(
                number=number,
                caption=pair.caption,
                first=f"{url}/first",
                second=f"{url}/second",
                choice=choices[votes[listener]] if listener in votes else None,
                result=result if is_revealed(test, listener) else None,
            )
        )
    return shown
