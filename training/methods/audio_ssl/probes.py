"""Linear probes that are fitted on one split and scored on another, and the arithmetic of their scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from ...evaluation.scores import Report
from ...seeds import seed_of
from .spec import ProbeKind

FOLDS = 5
PENALTIES = 10.0 ** np.arange(-5, 3)  # for each example, on standardised features
MOST_CLASSES = 1000  # and tags; the commonest


class Labelled(NamedTuple):
    """A row for each example."""

    ids: Sequence[str]
    files: Sequence[str]
    vectors: np.ndarray  # [examples, width]
    labels: Sequence[Any]


def ridge(x: np.ndarray, y: np.ndarray, unseen: np.ndarray, penalties: Sequence[float]) -> list[np.ndarray]:
    """For each penalty, the guesses [unseen, targets] of a ridge regression with an intercept."""
    centre, spread, mean = x.mean(0), x.std(0).clip(min=1e-6), y.mean(0)
    x, unseen = (x - centre) / spread, (unseen - centre) / spread
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    along, unseen = axes.T @ (x.T @ (y - mean)) / len(x), unseen @ axes
    return [unseen / (variances + penalty) @ along + mean for penalty in penalties]


def best_penalty(x: np.ndarray, y: np.ndarray, files: Sequence[str]) -> float:
    """By the squared error on whole files that are left out in turn. The scored examples have no say in it."""
    names = sorted(set(files), key=lambda file: seed_of("fold", file))
    fold_of = {file: n % FOLDS for n, file in enumerate(names)}
    folds = np.array([fold_of[file] for file in files]) if len(names) > 1 else np.arange(len(x)) * FOLDS // len(x)
    errors = np.zeros(len(PENALTIES))
    for left_out in (folds == fold for fold in np.unique(folds)):
        guesses = ridge(x[~left_out], y[~left_out], x[left_out], PENALTIES.tolist())
        errors += [np.square(guess - y[left_out]).sum() for guess in guesses]
    return float(PENALTIES[errors.argmin()])


def roc_auc(truth: np.ndarray, guess: np.ndarray) -> float:  # both [examples, tags]
    """The chance that an example with a tag is ranked above one without it, a tie counting half. The tags' mean."""
    truth, guess = _with_both_sides(truth, guess)
    have, lack = truth.sum(0), (~truth).sum(0)
    return _mean(((rankdata(guess, axis=0) * truth).sum(0) - have * (have + 1) / 2) / (have * lack))


def average_precision(truth: np.ndarray, guess: np.ndarray) -> float:
    """Over the examples with a tag, the share that have it among those ranked at least as high. The tags' mean."""
    truth, guess = _with_both_sides(truth, guess)
    hits, taken = (rankdata(-values, "max", axis=0) for values in (np.where(truth, guess, -np.inf), guess))
    return _mean((hits / taken * truth).sum(0) / truth.sum(0))


def r_squared(truth: np.ndarray, guess: np.ndarray) -> float:
    spread = np.square(truth - truth.mean()).sum()
    return float(1 - np.square(truth - guess).sum() / spread) if np.ptp(truth) else np.nan


def _with_both_sides(truth: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A tag that every example has, or none, cannot be ranked."""
    mixed = truth.any(0) & ~truth.all(0)
    return truth[:, mixed], guess[:, mixed]


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def targets(kind: ProbeKind, fitted: Sequence[Any], scored: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Both sides' labels as [examples, targets]. The fitted side decides which classes or tags there are."""
    if kind == "number":
        return np.array(fitted)[:, None], np.array(scored)[:, None]
    sides = [[[label] if kind == "class" else label for label in side] for side in (fitted, scored)]
    counts = Counter(name for names in sides[0] for name in names)
    columns = {name: n for n, name in enumerate(sorted(counts, key=lambda one: (-counts[one], one))[:MOST_CLASSES])}
    first, second = (np.zeros((len(side), len(columns)), bool) for side in sides)
    for table, side in zip((first, second), sides, strict=True):
        for row, names in zip(table, side, strict=True):
            row[[columns[name] for name in names if name in columns]] = True
    return first, second


def probe(names: Sequence[str], kind: ProbeKind, fitted: Labelled, scored: Labelled, report: Report) -> None:
    """`names` are those of its scores."""
    if not (np.isfinite(fitted.vectors).all() and np.isfinite(scored.vectors).all()):
        for name in names:
            report.add_statistic(name, np.nan, n=len(scored.ids))
        return
    known, truth = targets(kind, fitted.labels, scored.labels)
    if kind != "number" and not truth.any():
        print(f"{names[0]} is left out, since none of the scored labels is among the fitted ones", flush=True)
        return
    penalty = best_penalty(fitted.vectors, known := known.astype(float), fitted.files)
    guess = ridge(fitted.vectors, known, scored.vectors, [penalty])[0]
    if kind == "class":
        for example, file, row, choice in zip(scored.ids, scored.files, truth, guess.argmax(1), strict=True):
            report.add(names[0], row[choice], example=example, file=file)
        return
    for name, measure in zip(names, (roc_auc, average_precision) if kind == "tags" else (r_squared,), strict=True):
        statistic = partial(_of_rows, measure, truth, guess)
        report.add_set_statistic(name, statistic, examples=scored.ids, files=scored.files)


def _of_rows(measure: Callable[..., float], truth: np.ndarray, guess: np.ndarray, kept: np.ndarray) -> float:
    return measure(truth[kept], guess[kept])
