"""The usual DQN loop: every step goes to a replay, and every few steps a batch is drawn from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Settings, option
from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.learner import Learner, checked_priorities
from chainerdqn.agent.policy import Actor
from chainerdqn.agent.schedules import Schedule
from chainerdqn.envs.signature import Columns
from chainerdqn.loops.base import RoundLoop
from chainerdqn.replay import Batch, ReplayBuffer

_SHAPE = ("capacity", "frame_shape", "dtype", "stack", "n_step", "gamma", "alpha", "streams", "goal_size", "extras")


def store(buffer: ReplayBuffer, record: Columns) -> None:
    """Write an actor's record to a replay, in one call."""
    buffer.extend(
        record["action"],
        record["reward"],
        record["next_frame"],
        record["terminated"],
        record["truncated"],
        record["env"],
        begins=record["begins"],
        life_lost=record["stops"],
        goals=record["goal"] if buffer.goal_size else None,
        priorities=record.get("priority"),
        extras={name: record[name] for name in buffer.extras} or None,
    )


def replace_buffer(owner: Any, load: Callable[..., ReplayBuffer]) -> None:
    """Frees `owner.buffer` before its successor is loaded, since two may not fit in memory."""
    wanted = {name: getattr(owner.buffer, name) for name in _SHAPE}
    compress = owner.buffer.compress
    del owner.buffer
    owner.buffer = load(compress=compress)
    for name, value in wanted.items():
        if getattr(owner.buffer, name) != value:
            raise InputError(f"its replay has another {name} than config.json asks for")


class BufferedLoop(RoundLoop):
    """A loop that keeps its steps in a replay."""

    def __init__(self, actor: Actor, learner: Learner, buffer: ReplayBuffer) -> None:
        super().__init__(actor, learner)
        self.buffer = buffer

    def _store(self, record: Columns) -> None:
        store(self.buffer, record)

    def get_state(self) -> State:
        return super().get_state() | {"buffer": self.buffer}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        replace_buffer(self, state["buffer"])


class ReplayUpdates(Stateful):
    """One update: draw, learn, and write the priorities back. With no `learning_rate`, the optimizer keeps its own."""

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


@dataclass(frozen=True, kw_only=True)
class TimingSettings(Settings):
    warmup: int = option(1000, "steps before learning starts", most_of_run=0.1)
    update_every: int = option(4, "steps between updates", low=1)
    target_every: int = option(1000, "steps between copies of the target network", low=1)
    target_episodes: int | None = option(None, "copy the target every so many episodes instead", low=1)
    overlap: bool = option(
        False, "choose the next actions before a round's updates, so that the envs step meanwhile", formerly=False
    )


class ReplayLoop(BufferedLoop):
    saved = (*BufferedLoop.saved, "updates")

    def __init__(
        self, actor: Actor, learner: Learner, buffer: ReplayBuffer, updates: ReplayUpdates, timing: TimingSettings
    ) -> None:
        super().__init__(actor, learner, buffer)
        self.updates, self._timing = updates, timing

    def _next_due(self) -> int:
        timing = self._timing
        last = max(self.steps, timing.warmup - 1)
        return last + min(
            timing.update_every - last % timing.update_every, timing.target_every - last % timing.target_every
        )

    def _acts_before(self, step: int) -> bool:
        return self._timing.overlap or step == self._round_end

    def _learn(self, ends_episode: bool) -> None:
        timing = self._timing
        if self.steps < timing.warmup:
            return
        if self.steps % timing.update_every == 0 and len(self.buffer):
            self.updates.make(self.learner, self.buffer, self.steps)
        if timing.target_episodes is None:
            target_is_due = self.steps % timing.target_every == 0
        else:
            target_is_due = ends_episode and self.episodes % timing.target_episodes == 0
        if target_is_due:
            self.learner.copy_target()
