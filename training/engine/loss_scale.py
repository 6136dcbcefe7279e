"""fp16's loss scale: as high as the gradients allow, so that the small ones are not rounded to 0."""

from __future__ import annotations

import math

from dalsegno.storage.model_folders import LossScale

GROWTH_STEPS = 2000
LARGEST = 2.0**24


def is_overflow(scale: LossScale, loss: float, gradient_norm: float) -> bool:
    """Whether a lower scale may cure this step. What is not finite at a scale of 1 is the model's own doing."""
    return math.isfinite(loss) and not math.isfinite(gradient_norm) and scale.factor > 1


def lowered(scale: LossScale) -> LossScale:
    return LossScale(factor=scale.factor / 2)


def after_update(scale: LossScale) -> LossScale:
    if scale.updates + 1 < GROWTH_STEPS:
        return LossScale(factor=scale.factor, updates=scale.updates + 1)
    return LossScale(factor=min(2 * scale.factor, LARGEST))
