"""The rules that an evaluation's verdict goes by."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self, get_args

from pydantic import SerializerFunctionWrapHandler, field_validator, model_serializer, model_validator

from ..errors import Problem, suggest
from .options import Label, NonNegative, Options

RuleKind = Literal["min", "max", "max_regression", "min_improvement"]
_KINDS: tuple[RuleKind, ...] = get_args(RuleKind)
COMPARISONS: tuple[RuleKind, ...] = ("max_regression", "min_improvement")
FEWEST_FILES = 20  # for a verdict: with fewer, resampling them gives intervals that are too narrow
# A stored rule states all of these, with null for those that it does not use. Only in that form is null accepted.
_ALWAYS_STORED = ("min", "max", "max_regression")


class Rule(Options):
    score: Label
    """A score of the method, or one for part of the data, such as `psnr/kitchen`."""
    min: float | None = None
    """Fail if the score is below this."""
    max: float | None = None
    """Fail if the score is above this."""
    max_regression: NonNegative | None = None
    """Fail if the score is surely worse than the baseline's by more than this, in the score's own unit."""
    min_improvement: NonNegative | None = None
    """Fail unless the score is surely better than the baseline's by more than this, in the score's own unit."""

    @model_validator(mode="before")
    @classmethod
    def _without_stored_nulls(cls, rule: Any) -> Any:
        unused = _stored_nulls(rule)
        return {key: value for key, value in rule.items() if key not in unused} if unused else rule

    @field_validator(*_KINDS, mode="before")
    @classmethod
    def _is_not_empty(cls, limit: Any) -> Any:
        if limit is None:
            raise ValueError("it is empty, so it would limit nothing; give a number, or remove the key")
        return limit

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not self.limits():
            raise ValueError("give min, max or max_regression, or min_improvement")
        return self

    @model_serializer(mode="wrap")
    def _as_stored(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None or key in _ALWAYS_STORED}

    def limits(self) -> dict[RuleKind, float]:
        return {kind: getattr(self, kind) for kind in _KINDS if getattr(self, kind) is not None}

    @property
    def comparisons(self) -> list[RuleKind]:
        """Those of its limits that need a baseline."""
        return [kind for kind in self.limits() if kind in COMPARISONS]


def _stored_nulls(rule: Any) -> list[str]:
    is_stored = isinstance(rule, dict) and rule.keys() >= set(_ALWAYS_STORED)
    return [kind for kind in _ALWAYS_STORED if rule[kind] is None] if is_stored else []


def gate_problems(
    rules: Sequence[Rule], has_baseline: bool, better: Mapping[str, str | None], has_own_scores: bool
) -> Iterator[Problem]:
    """`better` gives the good end of each score that is known. Users' own are named only once they are computed."""
    for index, rule in enumerate(rules):
        field, name = f"evaluation.gate.{index}", rule.score.partition("/")[0]
        compared = next((f"{field}.{kind}" for kind in rule.comparisons), None)
        if name not in better and not has_own_scores:
            yield Problem(f"{field}.score", f"no score '{name}'; {suggest(name, better)}")
        elif compared and name not in better:
            yield Problem(compared, f"say which end of it is good, as in `evaluation.scores: {{{name}: lowest}}`")
        elif compared and better[name] is None:
            yield Problem(compared, f"{name} has no better end; use min and max")
        elif compared and not has_baseline:
            yield Problem(compared, "this needs a baseline")
        elif rule.min is not None and rule.max is not None and rule.min > rule.max:
            yield Problem(f"{field}.min", f"it lies above max ({rule.max:g}), so nothing could pass")


def empty_keys(section: Any) -> Iterator[Problem]:
    """Warnings for the nulls that a valid `evaluation` section may hold, unless it was read back from a stored spec."""
    stored = {"when", "weights", "resources"}, {"when", "entry", "code", "scores", "resources"}  # or a script's
    if not isinstance(section, dict) or any(section.keys() >= keys for keys in stored):
        return
    outcomes = {"baseline": "nothing is compared", "data": "the run's validation data is used"}
    for key, outcome in outcomes.items():
        if key in section and section[key] is None:
            yield Problem(f"evaluation.{key}", f"it is empty, so {outcome}")
    for index, rule in enumerate(section.get("gate") or []):
        for kind in _stored_nulls(rule):
            yield Problem(f"evaluation.gate.{index}.{kind}", "it is empty, so it limits nothing")
