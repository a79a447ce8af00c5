"""The usual DQN loop: streams take turns to step, and every few steps a batch is drawn from replay."""

from dataclasses import dataclass
from typing import Any

from chainerdqn.agent.actor import Actor
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.schedules import Schedule
from chainerdqn.loops.base import Limit, Loop, Record, State
from chainerdqn.loops.recording import Recorder
from chainerdqn.loops.updates import ReplayUpdates


@dataclass(frozen=True, kw_only=True)
class ReplayTiming:
    warmup: int
    random_warmup: bool
    update_every: int
    target_every: int
    # If set, the target is copied by episodes instead.
    target_episodes: int | None = None
    exploration: Schedule
    exploration_name: str = "epsilon"


class ReplayLoop(Loop):
    """All streams' actions are chosen in one batch, and before learning, so that remote streams emulate meanwhile."""

    def __init__(
        self, recorder: Recorder, actor: Actor, learner: Learner, updates: ReplayUpdates, timing: ReplayTiming
    ) -> None:
        self._recorder, self._actor, self._learner = recorder, actor, learner
        self._updates, self._timing = updates, timing
        # The actions of the streams that have yet to step in this round.
        self._actions: list[int] = []

    @property
    def model(self) -> Any:
        return self._learner.model

    def advance(self, limit: Limit) -> list[Record]:
        timing = self._timing
        self._choose_actions()
        index = len(self._recorder.streams) - len(self._actions)
        episode = self._recorder.step(index, self._actions.pop(0)).episode
        self.steps += 1
        records = [self._episode_record(episode, **self._exploration())] if episode else []
        self._choose_actions()
        if self.steps >= timing.warmup:
            if self.steps % timing.update_every == 0 and len(self._recorder.buffer):
                self._updates.make(self._learner, self._recorder.buffer, self.steps)
            if timing.target_episodes is None:
                target_is_due = self.steps % timing.target_every == 0
            else:
                target_is_due = episode is not None and self.episodes % timing.target_episodes == 0
            if target_is_due:
                self._learner.copy_target()
        return records

    def _choose_actions(self) -> None:
        if self._actions:
            return
        streams, timing = self._recorder.streams, self._timing
        if timing.random_warmup and self.steps < timing.warmup:
            self._actions = self._actor.act_at_random(streams)
        else:
            self._actions = self._actor.act(streams, timing.exploration(self.steps))
        self._announce()

    def _announce(self) -> None:
        for stream, action in zip(self._recorder.streams[-len(self._actions) :], self._actions, strict=False):
            stream.announce(action)

    def _exploration(self) -> Record:
        return {self._timing.exploration_name: self._timing.exploration(self.steps)}

    def statistics(self) -> Record:
        return {**self._exploration(), "loss": self._learner.mean_loss()}

    def get_state(self) -> State:
        return {
            **self._get_counters(),
            "actions": list(self._actions),
            "priorities": self._updates.get_state(),
            "actor": self._actor.get_state(),
            "learner": self._learner.get_state(),
            "recorder": self._recorder.get_state(),
        }

    def set_state(self, state: State) -> list[str]:
        self._set_counters(state)
        streams = self._recorder.streams
        self._actions = [range(streams[0].actions).index(action) for action in state["actions"]][: len(streams)]
        self._updates.set_state(state["priorities"])
        self._actor.set_state(state["actor"])
        self._learner.set_state(state["learner"])
        notices = self._recorder.set_state(state["recorder"])
        self._announce()
        return notices
