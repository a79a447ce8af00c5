"""One update from a replay: draw, learn, and write the priorities back."""

import abc
from typing import Any

from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.learner import Learner, checked_priorities
from chainerdqn.agent.schedules import Schedule
from chainerdqn.replay import Batch, ReplayBuffer


class Updates(Stateful, abc.ABC):
    @abc.abstractmethod
    def make(self, learner: Learner, buffer: ReplayBuffer, step: int) -> None:
        """The learning that is due at this step."""


class ReplayUpdates(Updates):
    """With no `learning_rate`, the optimizer keeps its own."""

    def __init__(self, batch_size: int, beta: Schedule, learning_rate: Schedule | None) -> None:
        self._batch_size, self._beta, self._learning_rate = batch_size, beta, learning_rate
        # The last update's keys and errors, read only once the next batch is ready: a GPU works meanwhile.
        self._priorities: tuple[Any, Any] | None = None

    def draw(self, learner: Learner, buffer: ReplayBuffer, step: int) -> Batch:
        return learner.sample(buffer, self._batch_size, self._beta(step))

    def make(self, learner: Learner, buffer: ReplayBuffer, step: int) -> None:
        batch = self.draw(learner, buffer, step)
        if self._priorities:
            keys, errors = self._priorities
            buffer.update_priorities(keys, checked_priorities(errors))
        if self._learning_rate:
            learner.set_learning_rate(self._learning_rate(step))
        errors = learner.update(batch)
        self._priorities = (batch.keys, errors) if buffer.alpha else None

    def get_state(self) -> State:
        return {"priorities": self._priorities and [self._priorities[0], checked_priorities(self._priorities[1])]}

    def set_state(self, state: State) -> None:
        self._priorities = (state["priorities"][0], state["priorities"][1]) if state["priorities"] else None
