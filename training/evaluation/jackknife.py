"""Intervals for a statistic of the whole set, by turning it into a mean over files.

It is computed again without each file in turn. How far a file pulls it gives that file a pseudo-value, and those have
the statistic as their mean and the jackknife's variance. So they are resampled, paired and stored like any other score.
Resampling the files for the statistic itself would cost a hundred times more, and a file that is drawn twice would
shift a distance or a rank.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from ..seeds import seed_of
from .observations import Observation

MOST_GROUPS = 50  # with more files than this, they are left out in as many groups
Statistic = Callable[[np.ndarray], float]  # from the numbers of the examples that it may use, in ascending order


def groups_of(files: Sequence[str]) -> np.ndarray:
    """The number of each one's group. It follows from the set of names alone, so two models get the same."""
    shuffled = sorted(set(files), key=lambda file: (seed_of("jackknife", file), file))
    numbers = {file: place % MOST_GROUPS for place, file in enumerate(shuffled)}
    return np.array([numbers[file] for file in files])


def pseudo_values(
    statistic: Statistic, examples: Sequence[str], files: Sequence[str], pulse: Callable[[], None] = lambda: None
) -> list[Observation]:
    """The examples of a group share its value, and a weight of 1."""
    groups = groups_of(files)
    count, value, without = groups.max() + 1, float(statistic(np.arange(len(files)))), []
    for group in range(count if count > 1 and np.isfinite(value) else 0):
        without.append(statistic(np.flatnonzero(groups != group)))
        pulse()
    if without and np.isfinite(without).all():
        values = value + (count - 1) * (np.mean(without) - np.array(without, float))
        names = list(files) if len(set(files)) == count else [f"group {group + 1}" for group in groups]
    else:  # it cannot do without some file, and so has no interval
        values, names = np.full(count, value), ["all"] * len(files)
    sizes = Counter(groups)
    return [
        Observation(example, name, float(values[group]), 1 / sizes[group])
        for example, name, group in zip(examples, names, groups, strict=True)
    ]
