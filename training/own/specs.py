"""The spec of a user's class: that of the class that it stands on, and the options that it declares."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, cast

from pydantic import create_model

from dalsegno.errors import Problem
from dalsegno.spec import RunSpec
from dalsegno.spec.gate import FEWEST_FILES
from dalsegno.spec.options import Natural, Options
from dalsegno.spec.run import Score
from dalsegno.spec.sections import Data

from ..evaluation.scores import MOST_OWN_SCORES, SCORE_NAME

LOSS = {"loss": Score("The method's loss on held-out examples.", "lowest")}
MOST_TERMS = 50
_ENGINES_SERIES = ("loss", "lr", "weight_decay", "grad_norm", "epoch", "loss_scale")


class PlainData(Data):
    min_validation_files: Natural = FEWEST_FILES
    """Fewest that are held out, so that a gate can reach a verdict. It never takes more than a third of a source."""


class PlainSpec(RunSpec):
    summary = "A method of your own."
    # A `Dataset` is written for torch's loader, which never calls it from two threads. One open file would mix items.
    presets: ClassVar[dict[str, dict[str, Any]]] = {"tiny": {"train": {"steps": 1000}}}
    scores: ClassVar[dict[str, Score]] = LOSS
    owner: ClassVar[Any] = None

    data: PlainData

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        name = self.owner.__name__
        if missing := [hook for hook in ("data", "model", "loss") if not defines(self.owner, hook)]:
            yield Problem("method", f"{name} must define {' and '.join(f'`{hook}`' for hook in missing)}")
        if bool(self.owner.scores) != defines(self.owner, "score"):
            yield Problem("method", f'{name} needs both `score` and `scores`, as in scores = {{"accuracy": "highest"}}')
        if not _are_terms(self.owner.terms):
            rule = f"up to {MOST_TERMS} words other than {', '.join(_ENGINES_SERIES)}, and not all of weight 0"
            yield Problem("method", f'{name}.terms should be like {{"ce": 1, "l2": 0.1}}: {rule}')
        if self.samples.every_steps and not defines(self.owner, "sample"):
            yield Problem("samples.every_steps", f"{name} defines no `sample`, so there is nothing to render")


def _are_terms(terms: Any) -> bool:
    if not isinstance(terms, dict) or len(terms) > MOST_TERMS:
        return False
    are_words = all(isinstance(name, str) and name.isidentifier() and name not in _ENGINES_SERIES for name in terms)
    are_weights = all(isinstance(weight, int | float) and math.isfinite(weight) for weight in terms.values())
    return are_words and are_weights and (not terms or any(terms.values()))


def defines(kind: type, hook: str) -> bool:
    """Whether a user's class has put something in place of our default."""
    return next(one for one in kind.__mro__ if hook in vars(one)).__module__.rpartition(".")[0] != __package__


def derive_spec(kind: Any, scores: Mapping[str, Any] | None = None) -> type[RunSpec]:
    inherited = kind.Spec
    sections: dict[str, Any] = {}
    added: dict[str, set[str]] = defaultdict(set)
    for name in ("Data", "Model", "Objective"):
        if (own := vars(kind).get(name)) is not None:
            if not (isinstance(own, type) and issubclass(own, Options)):
                raise TypeError(f"{kind.__name__}.{name} declares options, so it must subclass dalsegno.Options")
            before = inherited.model_fields[name.lower()].annotation
            added[name.lower()] = own.model_fields.keys() - before.model_fields.keys()
            sections[name.lower()] = own if issubclass(own, before) else create_model(name, __base__=(own, before)), ...
    spec = cast(type[PlainSpec], create_model("Spec", __base__=inherited, **sections))
    spec.owner = kind
    # Only the tensors and the pinned items can tell whether a user's option may change in mid-course, and they do.
    # A subclass of a built-in reads its rows once, so its options for `data` would change nothing.
    spec.adjustable = inherited.adjustable | added["model"]
    spec.forkable = inherited.forkable | {f"model.{option}" for option in added["model"]}
    if issubclass(spec, PlainSpec):
        spec.forkable |= {f"data.{option}" for option in added["data"]}
    spec.summary = (kind.__doc__ or inherited.summary).strip().partition("\n")[0]
    if scores:
        spec.scores = _declared(kind.__name__, scores) | LOSS
    return spec


def _declared(owner: str, scores: Mapping[str, Any]) -> dict[str, Score]:
    if not isinstance(scores, Mapping) or len(scores) > MOST_OWN_SCORES:
        raise TypeError(f'{owner}.scores should be a dict of up to {MOST_OWN_SCORES}, as in {{"accuracy": "highest"}}')
    for name, better in scores.items():
        if name in LOSS or not SCORE_NAME.fullmatch(name) or better not in ("lowest", "highest"):
            raise ValueError(f"{owner}.scores: '{name}' should be a word other than loss, with 'lowest' or 'highest'")
    return {name: Score("The method's own.", better) for name, better in scores.items()}
