"""Every generator of a run comes from the run's seed and the name of its use."""

import contextlib
import zlib
from collections.abc import Iterator

import numpy as np


def generator(seed: int, use: str, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(use.encode()), index)))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


@contextlib.contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Chainer fills lazy layers from NumPy's global generator. The caller's own draws from it are not disturbed."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002
