"""Every generator of a run comes from the run's seed and the name of its use, the global generators included."""

# ruff: noqa: NPY002
import contextlib
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from chainerdqn._support.state import State, Stateful


def generator(seed: int, use: str, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(use.encode()), index)))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


class GlobalGenerators(Stateful):
    """The generators behind `np.random` and `random`, which lazy layers, dropout and users' code draw from."""

    def get_state(self) -> State:
        _, key, *rest = np.random.get_state()
        _, words, gauss = random.getstate()
        return {"numpy": [key, *rest], "python": [np.array(words), gauss]}

    def set_state(self, state: State) -> None:
        np.random.set_state(("MT19937", *state["numpy"]))  # type: ignore[arg-type]
        random.setstate((random.Random.VERSION, tuple(state["python"][0].tolist()), state["python"][1]))


@contextlib.contextmanager
def global_seed(seed: int) -> Iterator[GlobalGenerators]:
    """Seed the global generators for the block, and then put the caller's back as they were."""
    bits, numpy_state, python_state = (
        get_bit_generator(),
        np.random.get_state(legacy=False),
        random.getstate(),
    )
    if not isinstance(bits, np.random.MT19937):
        set_bit_generator(np.random.MT19937())
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield GlobalGenerators()
    finally:
        set_bit_generator(bits)
        np.random.set_state(numpy_state)
        random.setstate(python_state)


class SeparateGlobals:
    """Global generators for each of `count` environments, so that an episode follows from its own seed and actions."""

    def __init__(self, count: int, with_python: bool = True) -> None:
        """Without `with_python`, only NumPy's is switched, which takes a fortieth of the time."""
        self.with_python = with_python
        self._numpy, self._python = [np.random.MT19937(0) for _ in range(count)], [random.getstate()] * count
        self._current: int | None = None
        self._callers: Any = None

    def switch_to(self, index: int, seed: int | None) -> None:
        """A `seed` starts a new episode."""
        if self._current is None:
            self._callers = get_bit_generator(), self.with_python and random.getstate()
        elif self.with_python:
            self._python[self._current] = random.getstate()
        self._current = index
        set_bit_generator(self._numpy[index])
        if seed is not None:
            np.random.seed(seed)
        if self.with_python:
            random.setstate(self._python[index]) if seed is None else random.seed(seed)

    def switch_back(self) -> None:
        if self._current is not None:
            set_bit_generator(self._callers[0])
            if self.with_python:
                self._python[self._current] = random.getstate()
                random.setstate(self._callers[1])
            self._current = None
