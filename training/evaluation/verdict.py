"""Whether a checkpoint passes its gate: a pure function of its scores and the baseline's, example by example."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import stdtrit

from dalsegno.spec import RunSpec
from dalsegno.spec.gate import COMPARISONS, FEWEST_FILES, RuleKind
from dalsegno.wire.journal import Check, ScoreValue

from .observations import resampled_means, totals_by_file
from .scores import Results

# Of failing a model that is as good as its baseline, over all `max_regression` rules, and of passing it on one of
# `min_improvement`: one side of a 95% interval.
RISK = 0.025


class _Undecided(Exception):
    pass


def judge(spec: RunSpec, scored: Results, baseline: Results | str | None) -> list[Check]:
    """`baseline` is its scores on the same examples, or the reason why it cannot be compared."""
    limits = [(rule.score, kind, limit) for rule in spec.gate_rules() for kind, limit in rule.limits().items()]
    risk = RISK / max(1, sum(kind == "max_regression" for _, kind, _ in limits))
    checks = []
    for score, kind, limit in limits:
        check = _undecided(score, kind, limit)
        try:
            check.value = _value(scored, score, "the checkpoint")
            if kind in COMPARISONS:
                better = spec.known_scores[score.partition("/")[0]].better
                # Each further improvement that must be shown makes a lucky pass rarer, so those share no risk.
                _compare(check, scored, baseline, better == "highest", risk if kind == "max_regression" else RISK)
            else:
                _bound(check, check.value, kind)
        except _Undecided as reason:
            check.message = str(reason)
        checks.append(check)
    return checks


def _undecided(score: str, kind: RuleKind, limit: float) -> Check:
    if kind == "min_improvement":
        return Check(
            score=score, rule="max_regression", limit=0 - limit, min_improvement=limit, passed=None, message=""
        )
    return Check(score=score, rule=kind, limit=limit, passed=None, message="")


def _value(scored: Results, score: str, whose: str) -> float:
    if score not in scored.scores:
        raise _Undecided(f"{whose} has no such score on this data; it has {', '.join(scored.scores)}")
    if not math.isfinite(value := scored.scores[score].value):
        raise _Undecided(f"{whose} has the value {value}")
    if (files := scored.files(score)) < FEWEST_FILES:
        raise _Undecided(f"it rests on {files} source files, and a verdict needs {FEWEST_FILES}; evaluate on more")
    return value


def _bound(check: Check, value: float, kind: RuleKind) -> None:
    check.passed = value >= check.limit if kind == "min" else value <= check.limit
    relation = {"min": ("is below", "is at least"), "max": ("is above", "is at most")}[kind][check.passed]
    check.message = f"{value:.4g} {relation} {check.limit:g}"


def _compare(
    check: Check, scored: Results, baseline: Results | str | None, higher_is_better: bool, risk: float
) -> None:
    if not isinstance(baseline, Results):
        raise _Undecided(f"the baseline cannot be compared: {baseline or 'it has been deleted'}")
    if reason := baseline.incomparable.get(check.score):
        raise _Undecided(f"the baseline cannot be compared: {reason}")
    check.baseline = _value(baseline, check.score, "the baseline")
    if check.score not in scored.observations or check.score not in baseline.observations:
        raise _Undecided("it is a bare value of the whole set, with no interval; use min or max")
    ours, theirs = scored.observations[check.score], baseline.observations[check.score]
    if sorted((one.file, one.example) for one in ours) != sorted((one.file, one.example) for one in theirs):
        raise _Undecided("the baseline cannot be compared: it cuts the data into other examples")

    # Both are resampled by the same draw of files, so what makes a file hard for both cancels out.
    assert check.value is not None
    means = resampled_means(np.stack([totals_by_file(ours), totals_by_file(theirs)]))
    # Student's t on the resampled error: with few files, the resamples' own quantiles lie too close together.
    files = scored.files(check.score)
    reach = stdtrit(files - 1, 1 - risk) * (means[0] - means[1]).std() * math.sqrt(files / (files - 1))
    difference = check.value - check.baseline
    low, high = difference - reach, difference + reach
    check.difference = ScoreValue(value=difference, low=low, high=high, n=len(ours))
    least_gain, most_gain = (low, high) if higher_is_better else (-high, -low)
    if check.min_improvement is None:
        check.passed, fault = bool(-most_gain <= check.limit), f"worse by more than {check.limit:g}"
    else:
        check.passed = bool(least_gain > check.min_improvement)
        fault = f"not shown to be better by more than {check.min_improvement:g}"
    check.message = (
        f"{check.value:.4g} against {check.baseline:.4g}, a change of {difference:+.3g} ({low:+.3g} to {high:+.3g})"
    )
    if not check.passed:
        check.message += f": {fault}"
