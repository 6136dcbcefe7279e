"""Which checkpoints a run keeps."""

from __future__ import annotations

import math
from collections.abc import Mapping

from .sections import Checkpoint

Merits = Mapping[int, float | None]  # `best_by` at each step that has a checkpoint, if it is known


def best_first(merits: Merits, policy: Checkpoint) -> list[int]:
    """The steps that have a finite merit. Of equals, the later is better."""
    sign = -1 if policy.best_is == "highest" else 1
    ranked = [(sign * merit, -step) for step, merit in merits.items() if merit is not None and math.isfinite(merit)]
    return [-step for _, step in sorted(ranked)]


def is_milestone(step: int, policy: Checkpoint) -> bool:
    if step == 0:
        return policy.at_start
    return policy.keep_every_steps is not None and step % policy.keep_every_steps == 0


def expendable(merits: Merits, policy: Checkpoint) -> set[int]:
    """The steps that the policy has no use for. The caller still spares those that are in use."""
    kept = {*sorted(merits)[-policy.keep_last :], *best_first(merits, policy)[: policy.keep_best]}
    return {step for step in merits if step not in kept and not is_milestone(step, policy)}
