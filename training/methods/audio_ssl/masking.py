"""Which patches the student sees: at random, around blocks, or around stripes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .spec import Objective

PROPOSALS = 150
WIDEST_STRIPE = 40  # time patches, of 256 at full size

# Given the grid and the cells that may still be masked, the extent in time and in bands of the next region.
Proposal = Callable[[np.random.Generator, int, int, int], tuple[int, int]]


def strategy_shares(options: Objective, progress: float) -> dict[str, float]:
    start, end = options.curriculum_start, options.curriculum_end
    ramp = 1.0 if progress >= end else max(0.0, progress - start) / max(end - start, 1e-12)
    block, stripes = ramp * options.block_share, ramp * options.stripe_share
    return {"random": max(0.0, 1 - block - stripes), "block": block, "stripes": stripes}


def draw_masks(
    rng: np.random.Generator, grid: tuple[int, int], clips: int, options: Objective, progress: float
) -> tuple[np.ndarray, np.ndarray]:
    """Token indices, visible and masked, each [clips, count]. One strategy serves the whole micro-batch."""
    shares = strategy_shares(options, progress)
    strategy = rng.choice(list(shares), p=list(shares.values()))
    masks = np.stack([draw_mask(rng, grid, options.mask_ratio, strategy) for _ in range(clips)])
    return np.nonzero(~masks)[1].reshape(clips, -1), np.nonzero(masks)[1].reshape(clips, -1)


def draw_mask(rng: np.random.Generator, grid: tuple[int, int], ratio: float, strategy: str) -> np.ndarray:
    """True where a patch is masked, by token index."""
    cells = math.prod(grid)
    if strategy == "random":  # the makers count the cells kept here, and the cells masked elsewhere
        mask, count = np.zeros(cells, bool), cells - int(cells * (1 - ratio))
    else:
        count = int(cells * ratio)
        mask = _cover(rng, grid, count, _block if strategy == "block" else _stripe).ravel()
    mask[rng.choice(np.flatnonzero(~mask), count - mask.sum(), replace=False)] = True
    return mask


def _cover(rng: np.random.Generator, grid: tuple[int, int], count: int, propose: Proposal) -> np.ndarray:
    mask, left = np.zeros(grid, bool), count
    for _ in range(PROPOSALS):
        length, height = propose(rng, *grid, left)
        time, band = int(rng.random() * (grid[0] - length + 1)), int(rng.random() * (grid[1] - height + 1))
        region = mask[time : time + length, band : band + height]
        new = region.size - int(np.count_nonzero(region))
        if new > left:
            break
        region[:] = True
        left -= new
        if not left:
            break
    return mask


def _block(rng: np.random.Generator, times: int, bands: int, left: int) -> tuple[int, int]:
    area = min((0.01 + 0.04 * rng.random()) * times * bands, left)
    aspect = 2 + 3 * rng.random() if rng.random() < 0.5 else 0.2 + 0.3 * rng.random()
    return min(max(int(math.sqrt(area * aspect)), 1), times), min(max(int(math.sqrt(area / aspect)), 1), bands)


def _stripe(rng: np.random.Generator, times: int, bands: int, left: int) -> tuple[int, int]:
    if rng.random() < times / (times + bands):
        widest = max(1, min(WIDEST_STRIPE, times // 6))
        return max(1, min(1 + int(rng.random() * widest), left // bands)), bands
    return times, 1
