"""Turning Q-values into actions. `level` is epsilon or the temperature; at 0 both explorers are greedy."""

from collections.abc import Callable

import numpy as np

# Q-values are passed as a function, so that no network runs when every action is random.
Values = Callable[[], np.ndarray]
Explorer = Callable[[Values, tuple[int, int], float, np.random.Generator], np.ndarray]


def epsilon_greedy(values: Values, shape: tuple[int, int], level: float, rng: np.random.Generator) -> np.ndarray:
    count, actions = shape
    draws = rng.random(count)
    explores = draws < level
    if not explores.any():
        return values().argmax(axis=1)
    random = rng.integers(actions, size=count)
    return random if explores.all() else np.where(explores, random, values().argmax(axis=1))


def boltzmann(values: Values, shape: tuple[int, int], level: float, rng: np.random.Generator) -> np.ndarray:
    """Draws from softmax(Q / level) by the Gumbel-max trick, which has no exponential or quotient to overflow."""
    q = values().astype(np.float64)
    return (q - q.max(axis=1, keepdims=True) + level * rng.gumbel(size=shape)).argmax(axis=1)
