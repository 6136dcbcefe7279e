import itertools
import math
import warnings

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import pdist

from dalsegno.training.evaluation import distances
from dalsegno.training.evaluation.built_in import Embedded, observations
from dalsegno.training.evaluation.distances import frechet_distance
from dalsegno.training.evaluation.observations import summarise


def by_the_textbook(first, second):
    a, b = np.cov(first, rowvar=False), np.cov(second, rowvar=False)
    with warnings.catch_warnings(action="ignore"):  # of singular matrices
        root = linalg.sqrtm(a @ b).real
    return np.sum((first.mean(0) - second.mean(0)) ** 2) + np.trace(a + b - 2 * root)


@pytest.mark.parametrize(("rows", "other_rows", "tolerance"), [(200, 90, 1e-10), (7, 90, 1e-6), (7, 5, 1e-6)])
def test_the_frechet_distance_is_the_one_by_the_root_of_the_covariances(rows, other_rows, tolerance):
    rng = np.random.default_rng(0)
    first, second = (rng.normal(n / 100, 1, (n, 24)) @ rng.normal(size=(24, 24)) for n in (rows, other_rows))
    assert frechet_distance(first, second) == pytest.approx(by_the_textbook(first, second), rel=tolerance)


def test_the_frechet_distance_is_exact_for_few_wide_vectors():
    vectors = np.random.default_rng(0).normal(size=(10, 100_000))
    assert frechet_distance(vectors, vectors + 0.001) == pytest.approx(0.1, abs=1e-8)
    centred = vectors - vectors.mean(0)
    assert frechet_distance(centred, 3 * centred) == pytest.approx(4 * vectors.var(0, ddof=1).sum(), rel=1e-12)
    assert math.isnan(frechet_distance(vectors[:1], vectors))
    assert math.isnan(frechet_distance(vectors * np.nan, vectors))


@pytest.mark.parametrize("medium", ["audio", "video"])
def test_the_kernel_distance_is_the_mean_over_pairs_from_different_files(medium, monkeypatch):
    monkeypatch.setattr(distances, "ROWS_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    clips = [  # more files than groups, some with two clips, and clips of unequal length
        Embedded(f"clip {n}", f"file {n % 55}", rng.normal(0.5, 1, (1 + n % 2, 3)), rng.normal(size=(1 + n % 3, 3)))
        for n in range(60)
    ]
    width = np.median(pdist(np.concatenate([clip.real for clip in clips])))

    def kernel(a, b):
        return 100 * math.exp(-(math.dist(a, b) ** 2) / (2 * width**2)) if medium == "audio" else (a @ b / 3 + 1) ** 3

    def mean(left, right):
        pairs = ((one, other) for one, other in itertools.product(clips, clips) if one.file != other.file)
        return np.mean([kernel(a, b) for one, two in pairs for a in getattr(one, left) for b in getattr(two, right)])

    score = summarise(observations(f"kernel_{medium}_distance", clips))
    assert score.value == pytest.approx(mean("made", "made") + mean("real", "real") - 2 * mean("made", "real"))
    assert (score.n, score.low < score.value < score.high) == (60, True)


def test_on_equal_distributions_the_kernel_distance_is_unbiased_and_the_frechet_distance_is_not():
    rng = np.random.default_rng(0)

    def values(kind):
        """A file's vectors are alike, and the generated ones follow the real ones that prompted them."""
        for _ in range(60):
            files = rng.normal(size=(6, 1, 1, 16)) + rng.normal(size=(6, 2, 1, 16)) + rng.normal(size=(6, 2, 3, 16))
            found = observations(kind, [Embedded(str(n), str(n), *sides) for n, sides in enumerate(files)])
            yield np.mean([one.value for one in found])

    for kind, is_biased in (("kernel_audio_distance", False), ("frechet_audio_distance", True)):
        found = list(values(kind))
        assert (abs(np.mean(found)) > 3 * np.std(found) / math.sqrt(len(found))) == is_biased
