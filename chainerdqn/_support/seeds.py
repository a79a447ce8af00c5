"""Every generator of a run comes from the run's seed and the name of its use."""

import zlib

import numpy as np


def generator(seed: int, use: str, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(use.encode()), index)))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
