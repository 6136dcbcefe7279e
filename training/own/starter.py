"""What `dalsegno init method` writes: a tagger, and generated tunes on four instruments for it to tell apart."""

from __future__ import annotations

from pathlib import Path

from ..methods.audio_ssl.synthetic import write as write_tunes

METHOD = '''\
import random

import torch
from torch import nn

import dalsegno
from dalsegno import layers, media

RATE, LABELS = 16_000, ["bell", "flute", "reed", "strings"]


class Tagger(dalsegno.Method):
    """Names the instrument in a second of sound."""

    class Model(dalsegno.Options):
        width: int = 32
        """Of the hidden layer."""

    scores = {"accuracy": "highest"}

    def data(self, source):
        return media.read_table(f"{source}/tracks.csv", paths=["path"])

    def load(self, row, training):
        audio = media.read_audio(row["path"], RATE, random.uniform(0, 3) if training else 0, seconds=1)
        return audio, LABELS.index(row["label"])

    def model(self):
        return Network(self.spec.model.width)

    def loss(self, model, batch):
        audio, labels = batch
        return nn.functional.cross_entropy(model(audio), labels, reduction="none")

    def score(self, example, output):
        return {"accuracy": output.argmax() == example[1]}


class Network(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mel = layers.LogMel(RATE, n_fft=512, hop=256, mels=64)
        self.frames = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, width), nn.GELU(), nn.Dropout(0.1))
        self.head = nn.Linear(2 * width, len(LABELS))

    def forward(self, audio):  # [batch, samples] -> [batch, labels]
        frames = self.frames(self.mel(audio))
        return self.head(torch.cat([frames.mean(1), frames.amax(1)], 1))
'''
SPEC = """\
# A method of your own. Test what it keeps of the guarantees with: dalsegno check run.yaml
name: first-method
method: tagger:Tagger
code: .
data: {train: data}
model: {width: 32}
optimizer: {lr: 0.01}
train: {steps: 300}
resources: {processes_per_node: 2}
"""


def write(folder: Path) -> list[Path]:
    write_tunes(folder / "data")
    (folder / "data" / ".gitignore").write_text("*\n")
    (folder / "tagger.py").write_text(METHOD)
    (folder / "run.yaml").write_text(SPEC)
    return [folder / "run.yaml"]
