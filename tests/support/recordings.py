"""Small recordings in the formats that world_model reads, and that method set up on them."""

import json

import numpy as np
import torch

from dalsegno.training.data.files import Files
from dalsegno.training.engine.method import make_method
from dalsegno.training.engine.preparation import Preparation
from dalsegno.training.media.video import write_video
from dalsegno.training.parallel.world import World
from dalsegno.training.seeds import generator

from .data_jobs import Quiet
from .training import resolved

SMALLEST = {
    "method": "world_model",
    "model": {
        "frames": 3,
        "prompt_frames": 1,
        "image_size": [8, 8],
        "pixel_block": 2,
        "patch": 2,
        "width": 16,
        "heads": 2,
        "head_width": 16,
        "mup": True,
    },
    "optimizer": {"warmup_steps": 0},
    "train": {"steps": 2, "micro_batch_size": 2, "validation_batches": 2},
    "evaluation": {"when": "never", "windows": 3, "action_draws": 1},
}


def hma_folder(folder, lengths=(9, 9, 9), shape=(4, 4, 4), width=2, **metadata):
    rng, frames = generator(folder.name), sum(lengths)
    (folder / "actions").mkdir(parents=True)
    rng.normal(0, 5, (frames, shape[2], *shape[:2])).astype("<f2").tofile(folder / "video.bin")
    rng.normal(1, 2, (frames, width)).astype("<f4").tofile(folder / "actions" / "actions.bin")
    np.repeat(np.arange(len(lengths)), lengths).astype("<i4").tofile(folder / "segment_ids.bin")
    sizes = dict(zip(("h", "w", "latent_channels"), shape, strict=True), num_images=frames, action_dim=width)
    (folder / "metadata.json").write_text(json.dumps(sizes | {"hz": 2} | metadata))
    return str(folder)


def video_folder(folder, lengths=(6, 6, 6), size=(8, 8), width=2, rate=2):
    """Lossless videos, with their actions in .npy files. Returns the frames and actions by file stem."""
    folder.mkdir(parents=True)
    rng, episodes = generator(folder.name), {}
    for number, length in enumerate(lengths):
        frames = rng.integers(256, size=(length, *size, 3), dtype=np.uint8)
        actions = rng.normal(size=(length, width)).astype(np.float32)
        write_video(folder / f"{number}.mkv", frames, rate)
        np.save(folder / f"{number}.npy", actions)
        episodes[str(number)] = frames, actions
    return episodes


def mixture_file(folder, domains):
    (folder / "mixture.yaml").write_text(f"domains: {domains}\n")
    return str(folder / "mixture.yaml")


def fitted(scratch, *layers):
    """The method and its corpus, as they are just before a run's model is built."""
    (scratch / "assets").mkdir(exist_ok=True)
    device = torch.device("cpu")
    method = make_method(resolved(SMALLEST, *layers), scratch / "assets", Files(None, scratch / "cache", 1), device)
    corpus = Preparation(method, World(device), Quiet()).corpus()
    method.fit(corpus)
    return method, corpus
