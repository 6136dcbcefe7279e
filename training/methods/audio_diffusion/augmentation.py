"""Roughens a clip's conditions, so that the model copes with the imperfect ones that it meets in use."""

from __future__ import annotations

import numpy as np

from .conditions import Gap, Given
from .options import Augmentation


def augment(given: Given, options: Augmentation, rng: np.random.Generator) -> None:
    if rng.random() < options.condition_dropout:
        given.clear()
        return
    if "context" in given.known:
        _context(given.latents["context"], given.known["context"], options, rng)
    if len(given.semantic):
        _semantic(given.semantic, given.options.semantic.padding, options, rng)


def random_gap(frames: int, rng: np.random.Generator) -> Gap:
    start, end = np.sort(rng.choice(frames + 1, 2, replace=False))
    return int(start), int(end)


def _context(latents: np.ndarray, known: np.ndarray, options: Augmentation, rng: np.random.Generator) -> None:
    if rng.random() < options.context_drop:
        known[:] = False
    if rng.random() < options.context_blank:
        known[: rng.integers(max(1, round(options.context_blank_share * len(known))), len(known) + 1)] = False
    if rng.random() < options.context_noise:
        amplitude = options.context_noise_amplitude * rng.random()
        latents[known] += amplitude * rng.standard_normal(latents[known].shape, np.float32)


def _semantic(codes: np.ndarray, padding: int, options: Augmentation, rng: np.random.Generator) -> None:
    replaced = (rng.random(len(codes)) < options.semantic_replace) & (codes != padding)
    codes[replaced] = rng.integers(padding, size=replaced.sum())
    if rng.random() < options.semantic_tail:
        codes[rng.integers(len(codes)) :] = padding
    if rng.random() < options.semantic_thin:
        factors = options.semantic_thin_to
        codes[np.arange(len(codes)) % (rng.choice(factors) if isinstance(factors, list) else factors) > 0] = padding
    if rng.random() < options.semantic_drop:
        codes[:] = padding
