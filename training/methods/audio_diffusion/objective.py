"""The errors, and the losses on them. An error is no log-probability: lower is better, so rewards flip its sign."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .conditions import Conditions
from .diffusion import noised, target
from .model import Denoiser, Networks
from .options import Objective

LOGGED = ("rejected_error", "chosen_reward", "rejected_reward", "margin", "won")


class Batch(NamedTuple):
    """The two sides of a pair share all but `clean` and `good`."""

    clean: Tensor  # [examples, sides, frames, channels]
    good: Tensor  # [examples, sides]: True for a chosen side
    noise: Tensor  # [examples, frames, channels]
    t: Tensor  # [examples]
    conditions: Conditions
    valid: Tensor | None  # [examples, frames]: the frames that every side has; None if that is all of them
    from_mean: Tensor  # [examples]: whether the input is made from the mean of the sides
    weight: Tensor  # [examples]


def errors(network: Denoiser, batch: Batch) -> Tensor:  # -> [examples, sides]
    """The mean squared error over the unpadded frames."""
    prediction, sides = network.options.prediction, batch.clean.shape[1]
    noise, t = batch.noise[:, None], batch.t[:, None, None, None]
    source = torch.where(batch.from_mean[:, None, None, None], batch.clean.mean(1, keepdim=True), batch.clean)
    predicted = network(
        noised(prediction, source, noise, t).flatten(0, 1),
        batch.t.repeat_interleave(sides),
        batch.conditions.repeated(sides),
        None if batch.valid is None else batch.valid.repeat_interleave(sides, 0),
    )
    by_frame = (predicted.unflatten(0, (-1, sides)) - target(prediction, batch.clean, noise, t)).square().mean(-1)
    if batch.valid is None:
        return by_frame.mean(-1)
    return (by_frame * batch.valid[:, None]).sum(-1) / batch.valid.sum(-1, keepdim=True)


def errors_and_rewards(model: Networks, batch: Batch) -> tuple[Tensor, Tensor]:  # -> both [examples, sides]
    with torch.no_grad():
        baseline = 0.0 if model.reference is None else errors(model.reference, batch)
    own = errors(model.policy, batch)
    return own, baseline - own


def margins(reward: Tensor, good: Tensor) -> Tensor:  # [examples, 2] -> [examples]
    return torch.where(good, reward, -reward).sum(1)


def wins(margin: Tensor) -> Tensor:
    """A tie counts half, so a policy that is still its reference scores chance."""
    return torch.where(margin.isnan(), margin, (1 + margin.sign()) / 2)


def preference_losses(options: Objective, reward: Tensor, good: Tensor) -> Tensor:  # [examples, sides] -> [examples]
    assert options.beta is not None
    if options.loss == "kto":
        gain = reward - reward.detach().mean().clamp(min=0)
        weight = torch.where(good, options.chosen_weight, options.rejected_weight)
        return (weight * (1 - torch.sigmoid(options.beta * torch.where(good, gain, -gain)))).mean(1)
    margin = margins(reward, good)
    if options.loss == "ipo":
        return (margin - 1 / (2 * options.beta)).square()
    smoothing = options.label_smoothing
    return -(1 - smoothing) * logsigmoid(options.beta * margin) - smoothing * logsigmoid(-options.beta * margin)


def terms(options: Objective) -> dict[str, float]:
    if options.loss == "denoise":
        return {"loss": 1.0}
    return {"preference": 1.0, "chosen_error": options.anchor, **dict.fromkeys(LOGGED, 0.0)}


def _weights(batch: Batch) -> dict[str, Tensor]:
    """What each value counts for in each term. Clips that come unpaired have no margin."""
    each = batch.weight
    chosen, rejected, paired = each[:, None] * batch.good, each[:, None] * ~batch.good, each * (batch.good.shape[1] > 1)
    return {
        **dict.fromkeys(("loss", "preference"), each),
        **dict.fromkeys(("chosen_error", "chosen_reward"), chosen),
        **dict.fromkeys(("rejected_error", "rejected_reward"), rejected),
        **dict.fromkeys(("margin", "won"), paired),
    }


def counts(batch: Batch) -> dict[str, float]:
    return {name: weight.sum().item() for name, weight in _weights(batch).items()}


def sums(options: Objective, model: Networks, batch: Batch) -> dict[str, Tensor]:
    error, reward = errors_and_rewards(model, batch)
    if options.loss == "denoise":
        values = {"loss": error[:, 0]}
    else:
        margin = margins(reward, batch.good)
        values = {
            "preference": preference_losses(options, reward, batch.good),
            **dict.fromkeys(("chosen_error", "rejected_error"), error),
            **dict.fromkeys(("chosen_reward", "rejected_reward"), reward),
            "margin": margin,
            "won": wins(margin),
        }
    weights = _weights(batch)
    return {name: (value * weights[name]).sum() for name, value in values.items()}
