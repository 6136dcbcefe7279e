"""The rules that an evaluation's verdict goes by."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self

from pydantic import model_validator

from ..errors import Problem, suggest
from .options import Label, NonNegative, Options

RuleKind = Literal["min", "max", "max_regression"]
_KINDS: tuple[RuleKind, ...] = ("min", "max", "max_regression")


class Rule(Options):
    score: Label
    """A score of the method, or one for part of the data, such as `psnr/kitchen`."""
    min: float | None = None
    """Fail if the score is below this."""
    max: float | None = None
    """Fail if the score is above this."""
    max_regression: NonNegative | None = None
    """Fail if the score is surely worse than the baseline's by more than this, in the score's own unit."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not self.limits():
            raise ValueError("give min, max or max_regression")
        return self

    def limits(self) -> dict[RuleKind, float]:
        return {kind: getattr(self, kind) for kind in _KINDS if getattr(self, kind) is not None}


def gate_problems(
    rules: Sequence[Rule], has_baseline: bool, better: Mapping[str, str | None], has_own_scores: bool
) -> Iterator[Problem]:
    """`better` gives the good end of each score that is known. Users' own are named only once they are computed."""
    for index, rule in enumerate(rules):
        field, name = f"evaluation.gate.{index}", rule.score.partition("/")[0]
        if name not in better and not has_own_scores:
            yield Problem(f"{field}.score", f"no score '{name}'; {suggest(name, better)}")
        elif rule.max_regression is not None and name not in better:
            advice = f"say which end of it is good, as in `evaluation.scores: {{{name}: lowest}}`"
            yield Problem(f"{field}.max_regression", advice)
        elif rule.max_regression is not None and better[name] is None:
            yield Problem(f"{field}.max_regression", f"{name} has no better end; use min and max")
        elif rule.max_regression is not None and not has_baseline:
            yield Problem(f"{field}.max_regression", "this needs a baseline")
        elif rule.min is not None and rule.max is not None and rule.min > rule.max:
            yield Problem(f"{field}.min", f"it lies above max ({rule.max:g}), so nothing could pass")
