"""One update from a replay: draw, learn, and write the priorities back."""

from typing import Any

from chainerdqn.agent.learner import Learner, checked_priorities
from chainerdqn.agent.schedules import Schedule
from chainerdqn.replay import ReplayBuffer


class ReplayUpdates:
    def __init__(self, batch_size: int, beta: Schedule, learning_rate: Schedule) -> None:
        self._batch_size, self._beta, self._learning_rate = batch_size, beta, learning_rate
        # The last update's keys and errors, read only once the next batch is ready: a GPU works meanwhile.
        self._priorities: tuple[Any, Any] | None = None

    def make(self, learner: Learner, buffer: ReplayBuffer, step: int) -> None:
        batch = learner.sample(buffer, self._batch_size, self._beta(step))
        if self._priorities:
            keys, errors = self._priorities
            buffer.update_priorities(keys, checked_priorities(errors))
        learner.set_learning_rate(self._learning_rate(step))
        errors = learner.update(batch)
        self._priorities = (batch.keys, errors) if buffer.alpha else None

    def get_state(self) -> list[Any] | None:
        return [self._priorities[0], checked_priorities(self._priorities[1])] if self._priorities else None

    def set_state(self, state: list[Any] | None) -> None:
        self._priorities = (state[0], state[1]) if state else None
