"""How far one set of vectors lies from another."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from ..seeds import generator

Kernel = Callable[[np.ndarray, np.ndarray], np.ndarray]  # [n, width], [m, width] -> [n, m]
ROWS_AT_ONCE = 512
BANDWIDTH_ROWS = 2000  # at most, for the median distance


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:  # both [vectors, width]
    """Between the Gaussians with their means and sample covariances, squared, as the field reports it.

    With covariances AᵀA and BᵀB, the trace of the root of their product is the sum of the singular values of ABᵀ.
    That needs no root of a singular matrix, and with fewer vectors than dimensions it is the smaller problem.
    """
    if min(len(first), len(second)) < 2 or not (np.isfinite(first).all() and np.isfinite(second).all()):
        return math.nan
    a, b, shift = _factor(first), _factor(second), first.mean(0, np.float64) - second.mean(0, np.float64)
    shared = np.linalg.svd(a @ b.T, compute_uv=False).sum()
    return max(0.0, float(shift @ shift + np.square(a).sum() + np.square(b).sum() - 2 * shared))


def _factor(vectors: np.ndarray) -> np.ndarray:  # -> [at most width, width]
    centred = (vectors - vectors.mean(0, np.float64)) / math.sqrt(len(vectors) - 1)
    return np.asarray(np.linalg.qr(centred, mode="r")) if len(centred) > centred.shape[1] else centred


def gaussian_kernel(real: np.ndarray) -> Kernel:
    """That of the Kernel Audio Distance (Chung et al. 2025): times 100, as wide as the real median distance."""
    distances = pdist(real[generator("bandwidth").permutation(len(real))[:BANDWIDTH_ROWS]])
    bandwidth = np.median(distances[distances > 0]) if (distances > 0).any() else 1.0

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        squares = np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T
        return 100 * np.exp(-squares.clip(min=0) / (2 * bandwidth**2))

    return kernel


def cubic_kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """That of the Kernel Inception Distance (Bińkowski et al. 2018)."""
    return (a @ b.T / a.shape[1] + 1) ** 3


class Labelled(NamedTuple):
    vectors: np.ndarray  # [vectors, width]
    files: np.ndarray  # the number of each one's file
    groups: np.ndarray  # and of that file's group


class KernelDistance:
    """The squared maximum mean discrepancy, which for any choice of groups then costs only the sum of a small table.

    Only pairs of vectors from different files count. Those of one file are alike, as are a generated one and the real
    one that prompted it, and they would bias it.
    """

    def __init__(self, made: Labelled, real: Labelled, kernel: Kernel) -> None:
        members = np.eye(1 + max(made.groups.max(), real.groups.max()))
        pairs = (made, made), (real, real), (made, real)
        self._tables = np.stack([_table(*pair, kernel, members) for pair in pairs])

    def among(self, groups: np.ndarray) -> float:
        sums, counts = self._tables[..., groups[:, None], groups].sum((-2, -1)).T
        return float((sums / counts) @ [1, 1, -2]) if counts.all() else math.nan


def _table(first: Labelled, second: Labelled, kernel: Kernel, members: np.ndarray) -> np.ndarray:
    """[(the kernel's sum, pairs), groups, groups]"""
    table = np.zeros((2, *members.shape))
    for start in range(0, len(first.vectors), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        counted = first.files[rows, None] != second.files
        terms = np.stack([kernel(first.vectors[rows], second.vectors) * counted, counted])
        table += members[first.groups[rows]].T @ terms @ members[second.groups]
    return table
