import numpy as np
import pytest

from dalsegno.api.listening.tally import FEWEST_PAIRS, preference
from dalsegno.schemas import Votes

FOR_A, FOR_B, TIE = Votes(a=1, b=0, ties=0), Votes(a=0, b=1, ties=0), Votes(a=0, b=0, ties=1)


@pytest.mark.parametrize(("wins", "n", "low", "high"), [(81, 263, 0.2535, 0.3682), (0, 20, 0, 0.2005)])
def test_one_listeners_interval_is_wilsons_with_the_correction_for_continuity(wins, n, low, high):
    found = preference([FOR_B] * wins + [FOR_A] * (n - wins))
    assert (found.low, found.high, found.winner) == (pytest.approx(low, abs=1e-4), pytest.approx(high, abs=1e-4), "a")


def test_a_pair_counts_once_however_many_voted_on_it_and_a_tie_counts_half():
    assert preference([Votes(a=0, b=50, ties=0), FOR_A]) == preference([FOR_B, FOR_A]) == preference([TIE, TIE])
    assert preference([Votes(a=0, b=0, ties=0)]) is None


def test_too_few_pairs_never_give_a_winner():
    assert [preference([FOR_B] * n).winner for n in (FEWEST_PAIRS - 1, FEWEST_PAIRS)] == [None, "b"]


@pytest.mark.parametrize("share", [0.5, 0.8])
@pytest.mark.parametrize("pairs", [4, 20])
def test_the_interval_holds_the_truth_though_listeners_agree_on_each_pair(pairs, share):
    rng = np.random.default_rng(0)
    panels = rng.binomial(10, rng.beta(0.5 * share, 0.5 * (1 - share), (400, pairs))).tolist()
    found = [preference(Votes(a=10 - wins, b=wins, ties=0) for wins in panel) for panel in panels]
    assert np.mean([one.low <= share <= one.high for one in found]) >= 0.95
