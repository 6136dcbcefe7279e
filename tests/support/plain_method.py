"""A method as a user would write it: plain modules with ties, buffers and their own initial values.

It borrows audio_ssl's spec and data.
"""

import random
from unittest.mock import patch

import torch
from torch import nn

from dalsegno.training.engine.method import Method
from dalsegno.training.methods.audio_ssl import method as audio_ssl

from .training import train_in_rank

WIDTH, CODES = 8, 5


class Codebook(nn.Module):
    """Reads what it moves, and moves it in each of the three ways that libraries do."""

    def __init__(self):
        super().__init__()
        self.register_buffer("codes", torch.randn(CODES, WIDTH))
        self.register_buffer("usage", torch.ones(CODES))
        self.register_buffer("level", torch.zeros(()))
        self.register_buffer("overflow", torch.zeros(()))  # which stays still for the first steps
        self.register_buffer("barred", torch.tensor([0.0] * (CODES - 1) + [-torch.inf]))

    def forward(self, x):
        shares = (x @ self.codes.clone().T + self.barred).softmax(-1)
        mixed = shares @ self.codes.clone() * (1 + self.overflow + self.level)
        if self.training:
            with torch.no_grad():
                self.codes.data.lerp_(shares.flatten(0, 1).T @ x.flatten(0, 1) / x.shape[1], 0.1)
                self.usage = 0.9 * self.usage + 0.1 * shares.mean((0, 1))
                self.level.data = self.level + 0.01
                self.overflow += (self.level > 0.025) * x[0, 0, 0].abs()
        return x + mixed


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.norm, self.codebook = nn.BatchNorm1d(WIDTH), Codebook()
        self.mix, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.gain = nn.Parameter(torch.full((WIDTH,), 0.25))
        nn.init.constant_(self.mix.bias, 0.5)

    def forward(self, x):
        x = x + self.attention(x, x, x, need_weights=False)[0]
        return x + self.gain * self.out(self.mix(self.codebook(self.norm(x.mT).mT)).tanh())


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.shift = self.same_shift = nn.Parameter(torch.randn(WIDTH) + random.random())
        self.last.weight = self.blocks[1].out.weight = self.first.weight
        self.blocks[2].mix.weight = self.blocks[0].mix.weight
        self.blocks[2].out = self.blocks[0].out

    def forward(self, x):
        x = self.first(x) + self.shift
        for block in self.blocks:
            x = block(x)
        return self.last(x) - 2 * self.same_shift

    def is_tied(self):
        blocks = self.blocks
        return (
            self.shift is self.same_shift
            and self.last.weight is blocks[1].out.weight is self.first.weight
            and blocks[2].mix.weight is blocks[0].mix.weight
        )


class Plain(audio_ssl.AudioSsl):
    is_built_empty, initialize = Method.is_built_empty, Method.initialize
    parameter_group = Method.parameter_group
    begin, after_update, export_release = Method.begin, Method.after_update, Method.export_release

    def build(self):
        return Network()

    def blocks(self, model):
        return list(model.blocks)

    def sums(self, model, batch):
        x = 10 * batch.waveform[:, : 12 * WIDTH].unflatten(1, (-1, WIDTH))
        return {"loss": (model(x) - x.flip(1)).square().sum(), "target_spread": x.sum()}

    def render(self, model, corpus, gallery, numbers):
        assert model.is_tied()
        torch.save(model.state_dict(), self.assets.parents[1] / f"rendered-{numbers[0]}.pt")

    def inference(self, model):
        return model


def in_place_of_audio_ssl(kind=Plain):
    return patch.object(audio_ssl, "METHOD", kind)


def train_plain(document, out):
    """For `on_ranks`. Each rank leaves the buffers that it held after each step."""
    from dalsegno.training.engine.step import Stepper

    step, held = Stepper.step, []

    def watched(stepper, micro_batches):
        metrics = step(stepper, micro_batches)
        held.append({name: buffer.clone() for name, buffer in stepper._replica.model.named_buffers()})
        torch.save(held, out / f"buffers-{stepper._world.rank}.pt")
        return metrics

    with in_place_of_audio_ssl(), patch.object(Stepper, "step", watched):
        train_in_rank(document, out)
