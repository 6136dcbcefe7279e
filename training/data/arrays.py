"""Raw arrays in files, read by ranges. Unlike a memory map this serves a file on S3 too."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import IO

import numpy as np

from dalsegno.errors import DataError

ONE_READ = 1 << 16  # bytes that are sooner read with the gaps among them than piece by piece


def read_npy(raw: bytes) -> np.ndarray:
    """Raises ValueError. Nothing is unpickled."""
    try:
        return np.lib.format.read_array(io.BytesIO(raw), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise ValueError(f"not a plain NumPy array ({error}); save numbers with numpy.save") from None


def read_array(
    stream: IO[bytes], dtype: str, shape: Sequence[int], index: Sequence[slice] = (), offset: int = 0
) -> np.ndarray:
    """`array[index]`, for the array that begins at `offset` and has its last axis innermost."""
    kind = np.dtype(dtype)
    picked = [range(size)[part] for size, part in zip(shape, [*index, *[slice(None)] * len(shape)], strict=False)]
    result = np.empty([len(along) for along in picked], kind)
    if result.size:
        strides = [kind.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        first = offset + sum(along.start * stride for along, stride in zip(picked, strides, strict=True))
        _fill(result, stream, first, [along.step * stride for along, stride in zip(picked, strides, strict=True)])
    return result


def _fill(target: np.ndarray, stream: IO[bytes], first: int, strides: list[int]) -> None:
    span = target.itemsize + sum((count - 1) * stride for count, stride in zip(target.shape, strides, strict=True))
    if span > max(ONE_READ, 2 * target.nbytes):
        for number in range(len(target)):
            _fill(target[number, ...], stream, first + number * strides[0], strides[1:])
        return
    stream.seek(first)
    if len(content := stream.read(span)) < span:
        raise DataError(f"'{getattr(stream, 'name', 'a file of arrays')}' has been cut short since it was indexed")
    target[...] = np.ndarray(target.shape, target.dtype, content, strides=strides)
