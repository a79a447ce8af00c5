"""Learning from the last few steps of many environments, with no replay and no target (Gallici et al. 2024)."""

import numpy as np

from chainerdqn.agent.learner import Learner
from chainerdqn.agent.masks import NEXT_MASK, masked
from chainerdqn.agent.objectives import QLearning
from chainerdqn.agent.schedules import Schedule
from chainerdqn.loops.updates import Updates
from chainerdqn.replay import ReplayBuffer


def lambda_returns(
    rewards: np.ndarray, discounts: np.ndarray, next_values: np.ndarray, successors: np.ndarray, decay: float
) -> np.ndarray:
    """Q(lambda) of Peng and Williams (1996). A step's successor is a later row of the same episode, or -1."""
    returns = rewards + discounts * next_values
    for row in np.flatnonzero(successors >= 0)[::-1]:
        returns[row] += decay * discounts[row] * (returns[successors[row]] - next_values[row])
    return returns


class RolloutUpdates(Updates):
    """Several passes over a buffer that holds one rollout, towards returns that are worked out before the first."""

    def __init__(self, batch_size: int, epochs: int, trace_decay: float, learning_rate: Schedule | None) -> None:
        self._batch_size, self._epochs, self._trace_decay = batch_size, epochs, trace_decay
        self._learning_rate = learning_rate

    def make(self, learner: Learner, buffer: ReplayBuffer, step: int) -> None:
        keys, returns = self._returns(learner, buffer)
        if self._learning_rate:
            learner.set_learning_rate(self._learning_rate(step))
        for _ in range(self._epochs):
            for batch in buffer.sweep(self._batch_size, reuse=True):
                # The returns are whole targets. Only a user's own loss may still look at what came next.
                following = None if type(learner.objective) is QLearning else batch.next_observations
                targets, discounts = returns[keys.searchsorted(batch.keys)], np.zeros_like(batch.discounts)
                learner.update(batch._replace(returns=targets, discounts=discounts, next_observations=following))  # type: ignore[arg-type]

    def _returns(self, learner: Learner, buffer: ReplayBuffer) -> tuple[np.ndarray, np.ndarray]:
        """The keys in rising order, which is that of time, and the return of each."""
        (steps,) = buffer.sweep_named(len(buffer))
        order = steps.keys.argsort()
        keys, next_values = steps.keys[order], np.empty(len(order), np.float32)
        for batch in buffer.sweep(self._batch_size, reuse=True):
            values = masked(learner.predict(batch.next_observations, batch.goals), batch.extras.get(NEXT_MASK))
            next_values[keys.searchsorted(batch.keys)] = values.max(axis=1)
        # A frame that a step was taken from is named after that step. One that ends an episode or the rollout is odd.
        next_keys, is_last = np.divmod(steps.next_observations[order, -1], 2)
        successors = np.where(is_last, -1, keys.searchsorted(next_keys))
        columns = steps.returns[order], steps.discounts[order], next_values, successors
        return keys, lambda_returns(*columns, self._trace_decay)
