"""Seeding that gives old seeds their old numbers, and EzPickle."""

import hashlib
import secrets
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle, colorize

from . import error

__all__ = ["EzPickle", "colorize", "create_seed", "hash_seed", "np_random"]


class _Generator(np.random.RandomState):
    """Old programs call `randint`, and Gymnasium's environments call `integers`."""

    def integers(self, *args: Any, **options: Any) -> Any:
        return self.randint(*args, **options)

    def __reduce__(self) -> Any:
        return type(self), (), self.get_state(legacy=False)


def create_seed(a: int | None = None, max_bytes: int = 8) -> int:
    return secrets.randbits(8 * max_bytes) if a is None else a % 256**max_bytes


def hash_seed(seed: int | None = None, max_bytes: int = 8) -> int:
    digest = hashlib.sha512(str(create_seed() if seed is None else seed).encode()).digest()
    return int.from_bytes(digest[:max_bytes], "little")


def np_random(seed: Any = None) -> tuple[np.random.RandomState, int]:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise error.Error(f"the seed is {seed!r}; give a whole number from 0 up, or none")
    seed = create_seed(None if seed is None else int(seed))
    high, low = divmod(hash_seed(seed), 2**32)
    return _Generator([low, high] if high else [low]), seed
