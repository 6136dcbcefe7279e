"""The loss, and the teacher's slow pursuit of the student."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss


def summed_loss(prediction: Tensor, target: Tensor, normalize: bool) -> Tensor:  # both [batch, masked, width]
    """Smooth L1, averaged over a token's features and summed over the tokens."""
    target = target.float()
    if normalize:  # with the unbiased variance, as the makers have it
        target = (target - target.mean(-1, keepdim=True)) / (target.var(-1, keepdim=True) + 1e-6).sqrt()
    return smooth_l1_loss(prediction.float(), target, reduction="sum") / target.shape[-1]


def summed_spread(target: Tensor) -> Tensor:
    """How much the teacher's features vary within each clip. It falls to 0 in a collapse, and so does the loss."""
    return target.float().std(1, correction=0).mean(-1).sum()


def teacher_and_student(weights: Mapping[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    names = [name.removeprefix("teacher.") for name in weights if name.startswith("teacher.")]
    return [weights[f"teacher.{name}"] for name in names], [weights[f"student.{name}"] for name in names]


def move_teacher(weights: Mapping[str, Tensor], momentum: float) -> None:
    torch._foreach_lerp_(*teacher_and_student(weights), 1 - momentum)
