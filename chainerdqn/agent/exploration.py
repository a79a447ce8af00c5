"""Explorers turn Q-values into actions."""

import abc
from collections.abc import Callable

import numpy as np

from chainerdqn._support.schema import Rule, convert
from chainerdqn.agent.schedules import Schedule

# Q-values are passed as a function, so that no network runs when every action is random.
Values = Callable[[], np.ndarray]


class Explorer(abc.ABC):
    def __call__(self, q_values: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
        """An action for each row of `q_values`."""
        return self.choose(lambda: q_values, q_values.shape, step, rng)

    @abc.abstractmethod
    def choose(self, values: Values, shape: tuple[int, ...], step: int, rng: np.random.Generator) -> np.ndarray: ...

    def report(self, step: int) -> dict[str, float]:
        """What the metrics say about exploration at this step."""
        return {}


class EpsilonGreedy(Explorer):
    """The best action, or with chance `epsilon` a random one. `epsilon` is a number or a function of the step."""

    def __init__(self, epsilon: float | Schedule) -> None:
        self.epsilon = epsilon if callable(epsilon) else convert("epsilon", epsilon, float, Rule(high=1))

    def choose(self, values: Values, shape: tuple[int, ...], step: int, rng: np.random.Generator) -> np.ndarray:
        count, actions = shape
        explores = rng.random(count) < _at(step, self.epsilon)
        if not (exploring := np.count_nonzero(explores)):
            return values().argmax(axis=1)
        random = rng.integers(actions, size=count)
        return random if exploring == count else np.where(explores, random, values().argmax(axis=1))

    def report(self, step: int) -> dict[str, float]:
        return {"epsilon": _at(step, self.epsilon)}


class Boltzmann(Explorer):
    """Draws from softmax(Q / temperature). `temperature` is a number or a function of the step; 0 is greedy."""

    def __init__(self, temperature: float | Schedule) -> None:
        self.temperature = temperature if callable(temperature) else convert("temperature", temperature, float)

    def choose(self, values: Values, shape: tuple[int, ...], step: int, rng: np.random.Generator) -> np.ndarray:
        # The Gumbel-max trick has no exponential or quotient to overflow.
        q = values().astype(np.float64)
        return (q - q.max(axis=1, keepdims=True) + _at(step, self.temperature) * rng.gumbel(size=shape)).argmax(axis=1)

    def report(self, step: int) -> dict[str, float]:
        return {"temperature": _at(step, self.temperature)}


def _at(step: int, level: float | Schedule) -> float:
    return level(step) if callable(level) else level
