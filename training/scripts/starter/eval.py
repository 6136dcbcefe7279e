"""Scores a checkpoint, example by example. The intervals and the gate's verdict come from these values."""

import torch
from torch import nn

from dalsegno import job

if not (restored := job.restore()):
    raise SystemExit("there is no checkpoint yet; run train.py first")
weights = torch.load(restored / "state.pt", map_location="cpu")["model"]
width = len(weights["0.bias"])
model = nn.Sequential(nn.Linear(1, width), nn.Tanh(), nn.Linear(width, 1))
model.load_state_dict(weights)

for number, x in enumerate(torch.linspace(-3, 3, 100).view(-1, 1)):
    job.score(number, "error", (model(x) - x.sin()).abs())
