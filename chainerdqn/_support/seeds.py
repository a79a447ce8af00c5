"""Every generator of a run comes from the run's seed and the name of its use, the global generators included."""

# ruff: noqa: NPY002
import contextlib
import random
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from chainerdqn._support.state import State, Stateful

T = TypeVar("T")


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
    bits, numpy_state, python_state = get_bit_generator(), np.random.get_state(legacy=False), random.getstate()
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
    """Global generators for each of `count` environments, so that an episode follows from its own seed and actions.

    Switching them costs more than a small step. So if `is_lazy`, each is switched only once `watch` has seen it used.
    """

    def __init__(self, count: int, is_lazy: bool = False) -> None:
        self.switches_numpy = self.switches_python = not is_lazy
        self._numpy, self._python = [np.random.MT19937(0) for _ in range(count)], [random.getstate()] * count
        self._numpy_twin, self._python_twin = np.random.RandomState(0), random.Random(0)
        self._current: int | None = None

    @property
    def switches(self) -> bool:
        return self.switches_numpy or self.switches_python

    def _moved(self) -> tuple[bool, bool]:
        """Whether anything has drawn from each unswitched generator since the last call, which draws from them too."""
        if numpy_moved := not self.switches_numpy and np.random.random() != self._numpy_twin.random():
            self._numpy_twin.set_state(np.random.get_state())
        if python_moved := not self.switches_python and random.random() != self._python_twin.random():
            self._python_twin.setstate(random.getstate())
        return numpy_moved, python_moved

    def watch(self, work: Callable[..., T], *arguments: object) -> T | None:
        """The result of `work`, or None if it drew from a generator that was not switched, and from now on is."""
        self._moved()
        result = work(*arguments)
        numpy_moved, python_moved = self._moved()
        if not (numpy_moved or python_moved):
            return result
        self.switches_numpy |= numpy_moved
        self.switches_python |= python_moved
        return None

    def switch_to(self, index: int, seed: int | None) -> None:
        """A `seed` starts a new episode."""
        if self._current is None:
            self._callers: Any = get_bit_generator(), self.switches_python and random.getstate()
        elif self.switches_python:
            self._python[self._current] = random.getstate()
        self._current = index
        if self.switches_numpy:
            set_bit_generator(self._numpy[index])
            if seed is not None:
                np.random.seed(seed)
        if self.switches_python:
            random.setstate(self._python[index]) if seed is None else random.seed(seed)

    def switch_back(self) -> None:
        if self._current is not None:
            set_bit_generator(self._callers[0])
            if self.switches_python:
                self._python[self._current] = random.getstate()
                random.setstate(self._callers[1])
            self._current = None
