"""Every draw is named, and its name alone decides it. That is why a checkpoint holds no generator state."""

import hashlib

import numpy as np


def seed_of(*name: int | str) -> int:
    digest = hashlib.blake2b("\0".join(map(str, name)).encode(errors="surrogateescape"), digest_size=8)
    return int.from_bytes(digest.digest(), "little") >> 1


def generator(*name: int | str) -> np.random.Generator:
    return np.random.default_rng(seed_of(*name))
