"""What the votes say.

Votes on one pair are not independent: ten listeners who hear the same glitch are one piece of evidence about the
model, not ten. So each pair gives one score between 0 and 1, and the interval counts pairs. No such score varies more
than a coin does, which makes the binomial interval a safe one however the votes within a pair hang together.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from statistics import NormalDist, fmean

from dalsegno.schemas import Preference, Side, Votes

Z = NormalDist().inv_cdf(0.975)
FEWEST_PAIRS = 6  # with fewer, the interval holds a half even if one side wins them all


def count(preferred: Iterable[str]) -> Votes:
    counts = Counter(preferred)
    return Votes(a=counts["a"], b=counts["b"], ties=counts["tie"])


def share_of_b(votes: Votes) -> float:
    return (votes.b + votes.ties / 2) / (votes.a + votes.b + votes.ties)


def preference(by_pair: Iterable[Votes]) -> Preference | None:
    if not (scores := [share_of_b(one) for one in by_pair if one.a or one.b or one.ties]):
        return None
    share, pairs = fmean(scores), len(scores)
    low, high = _lower_bound(share, pairs), 1 - _lower_bound(1 - share, pairs)
    winner: Side | None = "b" if low > 0.5 else "a" if high < 0.5 else None
    return Preference(value=share, low=low, high=high, pairs=pairs, winner=winner)


def _lower_bound(share: float, n: int) -> float:
    """Wilson's, with the correction for continuity, without which four wins in four would count as clear."""
    if (p := share - 0.5 / n) <= 0:
        return 0.0
    return (p + Z**2 / (2 * n) - Z * math.sqrt(p * (1 - p) / n + (Z / (2 * n)) ** 2)) / (1 + Z**2 / n)
