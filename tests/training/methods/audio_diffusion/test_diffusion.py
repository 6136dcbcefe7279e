from statistics import NormalDist

import numpy as np
import pytest

from dalsegno.training.methods.audio_diffusion.diffusion import draw_times, sobol
from dalsegno.training.methods.audio_diffusion.options import Objective

SHARES = [0.01, 0.1, 0.5, 0.9, 0.99]
NORMAL = NormalDist()


def draws(count=100_000, **options):
    return draw_times(Objective(**options), np.random.default_rng(0), 0, np.arange(count))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def truncated(share):
    below = NORMAL.cdf(np.log(0.075 / 0.925))
    return 1 - (sigmoid(NORMAL.inv_cdf(below + (1 - below) * (1 - share))) - 0.075) / 0.925


@pytest.mark.parametrize(
    ("kind", "quantile"),
    [
        ("uniform", lambda share: share),
        ("logit_normal", lambda share: sigmoid(NORMAL.inv_cdf(share))),
        ("truncated_logit_normal", truncated),
        ("log_snr", lambda share: sigmoid(1.2 + 2 * NORMAL.inv_cdf(share))),
    ],
)
def test_each_draw_has_its_stated_distribution(kind, quantile):
    t = draws(time_draw=kind)
    assert np.quantile(t, SHARES) == pytest.approx([quantile(share) for share in SHARES], abs=0.005)
    assert 0 <= t.min() < t.max() <= 1


def test_log_snr_stays_off_the_ends():
    assert draws(time_draw="log_snr").max() == np.float32(1 - 1e-4)


@pytest.mark.parametrize("first", [0, 64, 2**40])
def test_sobol_times_fill_every_stratum_anywhere_in_the_run(first):
    assert sorted((sobol(3, first + np.arange(64)) * 64).astype(int)) == list(range(64))


def test_a_sobol_time_follows_from_the_seed_and_the_place_alone():
    assert sobol(3, np.arange(10))[7] == sobol(3, np.array([7]))[0] != sobol(4, np.array([7]))[0]


@pytest.mark.parametrize("kind", ["uniform", "log_snr"])
def test_levels_are_even_and_never_zero(kind):
    assert np.unique(draws(5000, time_draw=kind, time_levels=12)) == pytest.approx(np.arange(1, 13) / 12)


def test_listed_times_are_drawn_evenly():
    times, counts = np.unique(draws(64, times=[1.0, 0.75, 0.5, 0.125]), return_counts=True)
    assert (times.tolist(), counts.tolist()) == ([0.125, 0.5, 0.75, 1.0], [16] * 4)
