"""The released speaker encoder, CAM++, and its Kaldi filter bank. It is never trained here."""

from __future__ import annotations

from collections import OrderedDict
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, relu

RATE, FRAME, HOP, FFT, BANDS = 16_000, 400, 160, 512, 80
SEGMENT = 100  # frames that share a context
GROWTH, BOTTLENECK = 32, 128
STAGES = ((12, 1), (24, 2), (16, 2))  # dense layers, and their dilation


@cache
def _filters() -> np.ndarray:  # -> [bins, bands]
    """Kaldi's triangles are straight on the mel axis, and have a peak of 1."""
    bins = np.log1p(np.fft.rfftfreq(FFT, 1 / RATE) / 700)
    points, spacing = np.linspace(np.log1p(20 / 700), bins[-1], BANDS + 2, retstep=True)
    return (1 - np.abs(bins[:, None] - points[1:-1]) / spacing).clip(min=0)


def fbank(samples: np.ndarray) -> np.ndarray:  # [samples] at 16 kHz -> [frames, bands], less each band's mean
    samples = np.pad(samples.astype(np.float64), (0, max(0, FRAME - len(samples))))
    frames = np.lib.stride_tricks.sliding_window_view(samples, FRAME)[::HOP]
    frames = frames - frames.mean(1, keepdims=True)
    frames = frames - 0.97 * np.concatenate([frames[:, :1], frames[:, :-1]], 1)
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME) ** 0.85, FFT)) ** 2
    energies = np.log((power @ _filters()).clip(min=2**-23))
    return (energies - energies.mean(0)).astype(np.float32)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _nonlinear(channels: int) -> nn.Sequential:
    return _named(batchnorm=nn.BatchNorm1d(channels), relu=nn.ReLU())


def _conv2d(inputs: int, kernel: int, stride: int) -> nn.Conv2d:  # the stride is along the bands alone
    return nn.Conv2d(inputs, GROWTH, kernel, (stride, 1), kernel // 2, bias=False)


class HeadBlock(nn.Module):
    def __init__(self, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv2d(GROWTH, 3, stride), nn.BatchNorm2d(GROWTH)
        self.conv2, self.bn2 = _conv2d(GROWTH, 3, 1), nn.BatchNorm2d(GROWTH)
        self.shortcut = nn.Sequential(*([_conv2d(GROWTH, 1, stride), nn.BatchNorm2d(GROWTH)] if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))) + self.shortcut(x))


class ContextMask(nn.Module):
    """A local convolution, gated by the mean of the whole clip plus that of the frame's own segment."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.linear_local = nn.Conv1d(BOTTLENECK, GROWTH, 3, padding=dilation, dilation=dilation, bias=False)
        self.linear1, self.linear2 = nn.Conv1d(BOTTLENECK, BOTTLENECK // 2, 1), nn.Conv1d(BOTTLENECK // 2, GROWTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        context = x.mean(-1, keepdim=True) + avg_pool1d(x, SEGMENT, ceil_mode=True)
        gate = self.linear2(relu(self.linear1(context))).sigmoid()
        return self.linear_local(x) * gate.repeat_interleave(SEGMENT, -1)[..., : x.shape[-1]]


class DenseLayer(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.nonlinear1, self.linear1 = _nonlinear(channels), nn.Conv1d(channels, BOTTLENECK, 1, bias=False)
        self.nonlinear2, self.cam_layer = _nonlinear(BOTTLENECK), ContextMask(dilation)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.cam_layer(self.nonlinear2(self.linear1(self.nonlinear1(x))))], 1)


class CamPlusPlus(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.head = _named(
            conv1=_conv2d(1, 3, 1),
            bn1=nn.BatchNorm2d(GROWTH),
            relu1=nn.ReLU(),
            layer1=nn.Sequential(HeadBlock(2), HeadBlock(1)),
            layer2=nn.Sequential(HeadBlock(2), HeadBlock(1)),
            conv2=_conv2d(GROWTH, 3, 2),
            bn2=nn.BatchNorm2d(GROWTH),
            relu2=nn.ReLU(),
            flatten=nn.Flatten(1, 2),
        )
        channels = BOTTLENECK
        first = nn.Conv1d(GROWTH * BANDS // 8, channels, 5, stride=2, padding=2, bias=False)
        self.xvector = nn.ModuleDict({"tdnn": _named(linear=first, nonlinear=_nonlinear(channels))})
        for stage, (depth, dilation) in enumerate(STAGES, start=1):
            layers = {f"tdnnd{n + 1}": DenseLayer(channels + n * GROWTH, dilation) for n in range(depth)}
            self.xvector[f"block{stage}"] = _named(**layers)
            wide = channels + depth * GROWTH
            channels = wide // 2
            halving = nn.Conv1d(wide, channels, 1, bias=False)
            self.xvector[f"transit{stage}"] = _named(nonlinear=_nonlinear(wide), linear=halving)
        self.xvector["out_nonlinear"] = _nonlinear(channels)
        self.xvector["dense"] = _named(
            linear=nn.Conv1d(2 * channels, outputs, 1, bias=False),
            nonlinear=_named(batchnorm=nn.BatchNorm1d(outputs, affine=False)),
        )

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """[batch, frames, bands] -> [batch, outputs]. Padding is left out of the pooling alone, as the makers do."""
        *layers, dense = self.xvector.values()
        x = self.head(features.mT[:, None])
        for layer in layers:
            x = layer(x)
        frames = (x.new_full((len(x),), x.shape[-1]) if lengths is None else (lengths + 1) // 2)[:, None, None]
        is_real = torch.arange(x.shape[-1], device=x.device) < frames
        mean = (x * is_real).sum(-1, keepdim=True) / frames
        variance = ((x - mean).square() * is_real).sum(-1, keepdim=True) / (frames - 1).clamp(min=1)
        return dense(torch.cat([mean, variance.clamp(min=0.01).sqrt()], 1))[..., 0]
