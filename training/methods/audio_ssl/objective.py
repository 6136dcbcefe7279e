"""The loss, and the teacher's slow pursuit of the student."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, smooth_l1_loss


def summed_loss(prediction: Tensor, target: Tensor, normalize: bool) -> Tensor:  # both [batch, masked, width]
    """Smooth L1, averaged over a token's features and summed over the tokens."""
    target = target.float()
    if normalize:  # with the unbiased variance, as the makers have it
        width = target.shape[-1]
        target = layer_norm(target, [width], eps=1e-6 * (1 - 1 / width)) * (1 - 1 / width) ** 0.5
    return smooth_l1_loss(prediction.float(), target, reduction="sum") / target.shape[-1]


def summed_spread(target: Tensor) -> Tensor:
    """How much the teacher's features vary within each clip. It falls to 0 in a collapse, and so does the loss."""
    centred = target.float() - target.float().mean(1, keepdim=True)  # `std` takes six times as long on a CPU
    return centred.square().mean(1).sqrt().mean(-1).sum()


def teacher_and_student(weights: Mapping[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    names = [name.removeprefix("teacher.") for name in weights if name.startswith("teacher.")]
    return [weights[f"teacher.{name}"] for name in names], [weights[f"student.{name}"] for name in names]


def move_teacher(weights: Mapping[str, Tensor], momentum: float) -> None:
    torch._foreach_lerp_(*teacher_and_student(weights), 1 - momentum)
