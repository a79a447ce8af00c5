"""The first MsPacman program's loop: now and then, one shuffled pass over a small memory."""

from dataclasses import dataclass
from typing import Any

from chainerdqn.agent.actor import Actor
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.schedules import Schedule
from chainerdqn.agent.targets import TargetValues
from chainerdqn.loops.base import Limit, Loop, Record, State
from chainerdqn.loops.recording import Recorder


@dataclass(frozen=True)
class SweepTiming:
    batch_size: int
    sweep_every: int
    target_every: int
    # Epsilon goes by the number of passes made after this step.
    explore_steps: int
    # Spares a quarter of the forward passes, but would make each update wait for a GPU.
    remember_targets: bool = False


class SweepLoop(Loop):
    def __init__(
        self, recorder: Recorder, actor: Actor, learner: Learner, epsilon: Schedule, timing: SweepTiming
    ) -> None:
        self._recorder, self._actor, self._learner = recorder, actor, learner
        self._epsilon, self._timing = epsilon, timing
        self._passes, self._target_values = 0, TargetValues()

    @property
    def model(self) -> Any:
        return self._learner.model

    def advance(self, limit: Limit) -> list[Record]:
        timing, buffer = self._timing, self._recorder.buffer
        (action,) = self._actor.act(self._recorder.streams, self._epsilon(self._passes))
        episode = self._recorder.step(0, action).episode
        if len(buffer) >= buffer.capacity:
            if self.steps % timing.sweep_every == 0:
                batches = self._learner.sweep(buffer, timing.batch_size)
                if timing.remember_targets:
                    batches = self._target_values.completed(self._learner.target, batches)
                for batch in batches:
                    self._learner.update(batch)
                self._passes += self.steps > timing.explore_steps
            if self.steps % timing.target_every == 0:
                self._learner.copy_target()
                self._target_values.forget()
        self.steps += 1
        return [self._episode_record(episode, epsilon=self._epsilon(self._passes))] if episode else []

    def statistics(self) -> Record:
        return {"epsilon": self._epsilon(self._passes), "loss": self._learner.mean_loss()}

    def get_state(self) -> State:
        return {
            **self._get_counters(),
            "passes": self._passes,
            "target_values": self._target_values.get_state(),
            "actor": self._actor.get_state(),
            "learner": self._learner.get_state(),
            "recorder": self._recorder.get_state(),
        }

    def set_state(self, state: State) -> list[str]:
        self._set_counters(state)
        self._passes = int(state["passes"])
        self._target_values.set_state(state["target_values"])
        self._actor.set_state(state["actor"])
        self._learner.set_state(state["learner"])
        return self._recorder.set_state(state["recorder"])
