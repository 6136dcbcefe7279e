"""Checks what a user's `loss` returns. The mean of a tensor of any shape would train, and perhaps on a mistake."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dalsegno.errors import DalSegnoError


def checked_terms(returned: Any, declared: Mapping[str, float], examples: int, hook: str) -> dict[str, Tensor]:
    """By term, a row with a value for each example or with their mean."""
    if declared and not (isinstance(returned, Mapping) and returned.keys() == declared.keys()):
        raise DalSegnoError(f"{hook} should return a dict with each of its `terms`: {', '.join(declared)}")
    if not declared and isinstance(returned, Mapping):
        raise DalSegnoError(f"{hook} returns a dict, so its class needs `terms = {dict.fromkeys(returned, 1)}`")
    named = returned if declared else {"loss": returned}
    terms = {name: _row(values, examples, f"{hook}['{name}']" if declared else hook) for name, values in named.items()}
    trained = (values for name, values in terms.items() if declared.get(name, 1))
    if torch.is_grad_enabled() and not any(values.requires_grad for values in trained):
        raise DalSegnoError(f"{hook} returns a tensor that does not depend on the model's parameters")
    return terms


def _row(values: Any, examples: int, what: str) -> Tensor:
    if not isinstance(values, Tensor):
        raise DalSegnoError(f"{what} should return a tensor, not a {type(values).__name__}")
    if values.numel() != 1 and (values.numel(), len(values)) != (examples, examples):
        raise DalSegnoError(
            f"{what} has the shape {list(values.shape)} for {examples} examples; give one value for each, or their "
            "mean. Unless two shapes were broadcast by mistake, `.flatten(1).mean(1)` does that"
        )
    return values.flatten().float()
