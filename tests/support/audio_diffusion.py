"""A model of a few thousand weights, and data for it in both formats."""

import json
from typing import NamedTuple

import numpy as np
import torch

from dalsegno.settings import read_settings
from dalsegno.training.data.datasets import Slot
from dalsegno.training.data.files import Files
from dalsegno.training.engine.method import make_method
from dalsegno.training.engine.preparation import Preparation
from dalsegno.training.media.audio import write_audio
from dalsegno.training.methods.audio_diffusion.conditions import Given, collate
from dalsegno.training.methods.audio_diffusion.model import Denoiser
from dalsegno.training.methods.audio_diffusion.parts import Parts
from dalsegno.training.parallel.world import World

from .data_jobs import Quiet
from .training import resolved

RATE, HOP, FRAMES, CHANNELS, PADDING = 8000, 160, 8, 8, 5
CPU = torch.device("cpu")
SMALL = {
    "method": "audio_diffusion",
    "model": {
        "width": 16,
        "head_size": 8,
        "depth": 1,
        "frames": FRAMES,
        "context_frames": 6,
        "infill_frames": FRAMES,
        "stem_frames": FRAMES,
        "codec": {"sample_rate": RATE, "hop": HOP, "n_fft": 320, "channels": CHANNELS},
        "text": {"length": 8},
        "semantic": {"length": 4, "rate": 25, "vocabulary": PADDING + 1},
    },
    "optimizer": {"lr": 1e-2, "warmup_steps": 0},
    "train": {"steps": 3, "micro_batches": 2, "micro_batch_size": 4, "validation_batches": 1},
    "samples": {"count": 1, "scored": 2, "steps": 2},
    "evaluation": {"when": "never"},
}


def write_sound(path, frames=16, hertz=440.0, noise=0.001):
    time = np.arange(frames * HOP) / RATE
    hiss = np.random.default_rng(list(path.name.encode())).normal(0, noise, len(time))
    write_audio(path, 0.3 * np.sin(2 * np.pi * hertz * time * (1 + time)) + hiss, RATE)
    return path.name


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_manifests(folder, count=8):
    """The same sounds as `clips`, `pairs` and `labelled`, with every kind of condition."""
    pairs = [
        {
            "chosen": write_sound(folder / f"good{n}.wav", hertz=300 + 90 * n),
            "rejected": write_sound(folder / f"bad{n}.wav", hertz=300 + 90 * n, noise=0.05),
            "context": "good0.wav",
            "stem": "good1.wav",
            "text": f"tone {n}",
            "aligned_text": f"[0] {n}",
            "semantic": [(n + k) % PADDING for k in range(8)],
        }
        for n in range(count)
    ]
    cells = [{key: value for key, value in pair.items() if key not in ("chosen", "rejected")} for pair in pairs]
    clips = [{"audio": pair["chosen"], **own} for pair, own in zip(pairs, cells, strict=True)]
    labelled = [
        {"audio": pair[side], "label": side, "group": n, **cells[n]}
        for n, pair in enumerate(pairs)
        for side in ("chosen", "rejected")
    ]
    listed = {"clips": clips, "pairs": pairs, "labelled": labelled}
    return {name: write_rows(folder / f"{name}.jsonl", rows) for name, rows in listed.items()}


class Opened(NamedTuple):
    method: object
    corpus: object

    def batch(self, items=(0,), training=False, seed=0):
        dataset = self.method.datasets(self.corpus.train, training)[0]
        return dataset.load(items, Slot(np.random.default_rng(seed), training, 0, 1.0))


def open_data(folder, uri, *layers, tuning=None):
    """Prepare and fit as a run does, with all of `uri` on the training side. `tuning` names a preference loss."""
    data = {"data": {"train": str(uri), "validation": str(uri)}}
    spec = resolved(SMALL, data, *layers)
    if tuning:  # reading data needs no weights to start from
        spec = spec.model_copy(update={"objective": spec.objective.model_copy(update={"loss": tuning})})
    (assets := folder / "assets").mkdir(exist_ok=True)
    method = make_method(spec, assets, Files(None, read_settings().cache_dir, 1), CPU)
    corpus = Preparation(method, World(CPU), Quiet()).corpus()
    method.fit(corpus)
    return Opened(method, corpus)


def model_options(**changes):
    return resolved(SMALL, {"data": {"train": "/unused"}, "model": changes}).model


def open_codec(**changes):
    return Parts(model_options(codec=changes), None, None, CPU).codec


def random_network(options):
    """With no weight left at zero, so that every path shows in the output."""
    network, generator = Denoiser(options), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.normal_(0, 0.3, generator=generator)
    return network


def full_given(options, seed=0):
    rng, given = np.random.default_rng(seed), Given(options)
    given.set_text(rng.integers(256, size=options.text.length).tolist())
    given.set_semantic(rng.integers(options.semantic.padding, size=options.semantic.length))
    for kind, latents in given.latents.items():
        latents[:], given.known[kind][:] = rng.standard_normal(latents.shape), True
    return given


def full_conditions(options, count=1):
    return collate([full_given(options, seed) for seed in range(count)])
