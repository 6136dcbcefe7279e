"""Two small generated domains in HMA's format: in each, a spot of light goes where the actions push it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...media.video import write_video
from ...seeds import generator
from .codecs import Pixels
from .episodes import PIXEL_ENCODER
from .layout import MAKERS_SCALE
from .sources import EPISODE_IDS, LATENTS, METADATA

SIDE, BLOCK, FRAMES = 16, 4, 24
HELD_OUT = 12  # episodes of each domain


class Robot(NamedTuple):
    hz: int
    episodes: int
    colour: tuple[int, int, int]
    pushes: list[tuple[float, float]]  # pixels, down and right, that a unit of each action moves it


ROBOTS = {
    "pusher": Robot(2, 160, (255, 200, 60), [(0, 3), (3, 0)]),
    "tripod": Robot(4, 40, (80, 200, 255), [(-1.6, 0), (0.8, 1.4), (0.8, -1.4)]),
}


def record(robot: Robot, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An episode's frames, and the action that follows each."""
    actions = rng.uniform(-1, 1, (FRAMES, len(robot.pushes))).astype(np.float32)
    places = [rng.uniform(3, SIDE - 4, 2)]
    for push in actions[:-1] @ robot.pushes:
        places.append(np.clip(places[-1] + push, 2, SIDE - 3))
    offsets = np.indices((SIDE, SIDE)) - np.array(places)[:, :, None, None]
    light = np.exp(-np.square(offsets).sum(1) / (2 * 2.0**2))
    return (light[..., None] * robot.colour).round().astype(np.uint8), actions


def write_folder(folder: Path, name: str, hz: float, episodes: list[tuple[np.ndarray, np.ndarray]]) -> None:
    frames, actions = (np.concatenate(part) for part in zip(*episodes, strict=True))
    latents = Pixels(BLOCK).encode(frames).numpy() / MAKERS_SCALE
    (folder / "actions").mkdir(parents=True)
    np.moveaxis(latents, -1, 1).astype("<f2").tofile(folder / LATENTS)
    actions.astype("<f4").tofile(folder / "actions" / "actions.bin")
    np.repeat(np.arange(len(episodes)), [len(own) for own, _ in episodes]).astype("<i4").tofile(folder / EPISODE_IDS)
    metadata = dict(zip(("num_images", "h", "w", "latent_channels"), latents.shape, strict=True))
    rest = {"name": name, "hz": hz, "action_dim": actions.shape[1], "token_dtype": "float16"}
    (folder / METADATA).write_text(json.dumps(metadata | rest | {"encoder_type": PIXEL_ENCODER}, indent=2) + "\n")


def write(folder: Path) -> dict[str, dict[str, Any]]:
    """Write the data, and return the specs that train on it, by file name and in order."""
    for name, robot in ROBOTS.items():
        for split, count in (("train", robot.episodes), ("val", HELD_OUT)):
            episodes = [record(robot, generator(name, split, number)) for number in range(count)]
            write_folder(folder / f"{name}_{split}", name, robot.hz, episodes)
    (folder / "mixture.yaml").write_text(f"domains: {', '.join(ROBOTS)}\n")

    frames, actions = record(ROBOTS["pusher"], generator("prompt"))  # something to try `dalsegno generate` on
    write_video(folder / "prompt.mkv", frames, ROBOTS["pusher"].hz)
    np.savetxt(folder / "actions.csv", actions, "%.4f", ",", header="right,down", comments="")
    return {"run.yaml": {"name": "first-world", "data": {"train": "mixture.yaml"}}}
