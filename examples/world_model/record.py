"""Records two Gymnasium tasks under random actions, as videos with a CSV of actions beside each."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from dalsegno.training.media.video import fit_frame, write_video

FRAMES, SIZE, RATE = 24, (64, 64), 4
EPISODES = {"train": 200, "val": 24, "test": 40}  # of each task


def swing(env: Any, rng: np.random.Generator) -> tuple[Any, list[float]]:
    torque = rng.uniform(-2, 2, 1).astype(np.float32)
    return torque, torque.tolist()


def push(env: Any, rng: np.random.Generator) -> tuple[Any, list[float]]:
    """Left or right at random, but more often towards the middle, which keeps the cart in the picture."""
    place, speed = env.state[:2]
    right = int(rng.normal() > 2 * place + 0.8 * speed)
    return right, [1 - right, right]


class Task(NamedTuple):
    environment: str
    columns: str
    act: Callable[[Any, np.random.Generator], tuple[Any, list[float]]]  # the action, and its row in the CSV
    repeats: int  # steps of the simulator from one frame to the next
    crop: tuple[slice, slice]


TASKS = {
    "pendulum": Task("Pendulum-v1", "torque", swing, 4, np.s_[110:390, 110:390]),
    "cartpole": Task("CartPole-v1", "left,right", push, 5, np.s_[120:400, 160:440]),
}


def episode(env: Any, task: Task, seed: int) -> Iterator[tuple[np.ndarray, list[float]]]:
    rng = np.random.default_rng(seed)
    env.reset(seed=seed)
    for _ in range(FRAMES):
        env.last_u = None  # or Pendulum would draw its last torque as an arrow, which gives the action away
        action, row = task.act(env, rng)
        yield fit_frame(env.render()[task.crop], SIZE), row
        for _ in range(task.repeats):
            env.step(action)


def record(out: Path) -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    for name, task in TASKS.items():
        env: Any = gymnasium.make(task.environment, render_mode="rgb_array").unwrapped
        env.theta_threshold_radians = np.inf  # a CartPole episode goes on after the pole has fallen
        seeds = iter(range(sum(EPISODES.values())))
        for split, count in EPISODES.items():
            folder = out / (f"test/{name}" if split == "test" else f"{name}_{split}")
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(count):
                frames, rows = zip(*episode(env, task, next(seeds)), strict=True)
                write_video(folder / f"{number:03d}.mkv", np.stack(frames), RATE)
                np.savetxt(folder / f"{number:03d}.csv", rows, "%.6g", ",", header=task.columns, comments="")
            print(f"{folder}: {count} episodes")
    for folder in (out, out / "test"):
        (folder / "mixture.yaml").write_text(f"domains: {', '.join(TASKS)}\n")
