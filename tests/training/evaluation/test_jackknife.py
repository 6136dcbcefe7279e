"""Run as a script, this prints the coverage that docs/scores.md states."""

import math

import numpy as np
import pytest
from scipy.stats import rankdata

from dalsegno.spec import resolve
from dalsegno.training.evaluation.built_in import Embedded, observations
from dalsegno.training.evaluation.jackknife import MOST_GROUPS, pseudo_values
from dalsegno.training.evaluation.observations import Observation, summarise
from dalsegno.training.evaluation.scores import Report, Results
from dalsegno.training.evaluation.verdict import judge
from dalsegno.wire.journal import ScoreValue

CLIPS = 3  # of a file
GATE = {"baseline": "c1", "gate": [{"score": "retrieval", "max_regression": 0}]}
SPEC = resolve({"method": "audio_ssl", "data": {"train": "/a"}, "evaluation": GATE}).spec


def names(files, clips=CLIPS):
    return [f"clip {n}" for n in range(files * clips)], [f"file {n // clips}" for n in range(files * clips)]


def compared(ours, theirs):
    def results(found):
        scores = {"retrieval": ScoreValue(value=np.mean([one.value for one in found]), low=None, high=None, n=0)}
        return Results(cache_key="", source_files=0, scores=scores, observations={"retrieval": found})

    [check] = judge(SPEC, results(ours), results(theirs))
    return check


def correlated(rng, files, *shape):
    return (rng.normal(size=(files, 1, *shape)) + rng.normal(size=(files, CLIPS, *shape))).reshape(-1, *shape) / 2**0.5


def of_a_probe(measure):
    def draw(rng, files):
        truth = correlated(rng, files)
        guesses = (0.7 * truth + noise * correlated(rng, files) for noise in (0.5, 0.6))
        return [pseudo_values(lambda kept, g=guess: measure(truth[kept], g[kept]), *names(files)) for guess in guesses]

    return draw


def of_a_distance(kind, width=256):
    scales = 1 / np.arange(1, width + 1) ** 0.5  # as in an encoder, a few directions hold much of the variance

    def draw(rng, files):
        real = correlated(rng, files, 1, width)
        made = (0.6 * real + 0.8 * correlated(rng, files, 1, width) + shift for shift in (0.4, 0.5))
        return [observations(kind, list(map(Embedded, *names(files), one * scales, real * scales))) for one in made]

    return draw


def roc_auc(truth, guess):
    hits = truth > 0
    return (rankdata(guess)[hits].mean() - (hits.sum() + 1) / 2) / (~hits).sum()


def average_precision(truth, guess):
    ranks = 1 + np.flatnonzero(truth[np.argsort(-guess)] > 0)
    return np.mean(np.arange(1, len(ranks) + 1) / ranks)


DRAWS = {
    "a mean": of_a_probe(lambda truth, guess: (truth - guess).mean()),
    "R²": of_a_probe(lambda truth, guess: 1 - np.square(truth - guess).mean() / truth.var()),
    "ROC-AUC": of_a_probe(roc_auc),
    "average precision": of_a_probe(average_precision),
    "Fréchet": of_a_distance("frechet_audio_distance"),
    "kernel": of_a_distance("kernel_audio_distance"),
}


def coverage(draw, files, trials):
    """How often the interval holds the mean over all trials: of one model's score, and of the paired difference."""
    rng = np.random.default_rng(0)
    pairs = [draw(rng, files) for _ in range(trials)]
    for scores in ([summarise(ours) for ours, _ in pairs], [compared(*pair).difference for pair in pairs]):
        expected = np.mean([score.value for score in scores])
        yield np.mean([score.low <= expected <= score.high for score in scores])


def test_the_intervals_hold_what_they_promise_though_a_files_clips_are_alike():
    alone, paired = coverage(DRAWS["R²"], 20, 150)
    assert 0.87 < alone < 0.99
    assert 0.91 < paired < 0.995


def test_for_a_mean_it_gives_each_files_own_mean():
    values, (examples, files) = np.random.default_rng(0).normal(size=60), names(20)
    found = pseudo_values(lambda kept: values[kept].mean(), examples, files)
    assert [one.value for one in found[::CLIPS]] == pytest.approx(values.reshape(20, -1).mean(1))
    plain = summarise([Observation(*one, 1) for one in zip(examples, files, values, strict=True)])
    assert summarise(found).model_dump() == pytest.approx(plain.model_dump())


def test_many_files_cost_no_more_calls_and_are_grouped_alike_in_any_order():
    values, calls = np.random.default_rng(0).normal(size=400), []
    examples, files = names(400, 1)

    def spread(kept, values=values):
        calls.append(kept)
        return values[kept].std()

    forward = pseudo_values(spread, examples, files)
    assert len(calls) == MOST_GROUPS + 1
    assert summarise(forward).value == pytest.approx(values.std(), rel=1e-12)
    wider = pseudo_values(lambda kept: spread(kept, 1.01 * values[::-1]), examples[::-1], files[::-1])
    assert (compared(forward, wider).passed, compared(wider, forward).passed) == (False, True)


def test_a_statistic_that_needs_every_file_keeps_its_value_and_has_no_interval(tmp_path):
    report, (examples, files) = Report(tmp_path), names(4)
    report.add_set_statistic("needy", lambda kept: 7 if 0 in kept else math.nan, examples=examples, files=files)
    report.add_set_statistic("lonely", len, examples=examples, files=["one"] * 12)
    report.add_set_statistic("undefined", lambda kept: math.nan, examples=examples, files=files)
    report.close()
    needy, lonely, undefined = Results.read(tmp_path).scores.values()
    assert (needy.value, needy.low, lonely.value, lonely.low) == (pytest.approx(7), None, pytest.approx(12), None)
    assert math.isnan(undefined.value)


if __name__ == "__main__":
    for name, draw in DRAWS.items():
        print(name, *(f"{share:.1%}" for share in coverage(draw, 20, 500)), flush=True)
