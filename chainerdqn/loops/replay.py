"""The usual DQN loop: streams take turns to step, and every few steps a batch is drawn from replay."""

from dataclasses import dataclass

from chainerdqn._support.state import State, indices
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.learner import Learner
from chainerdqn.envs.batch import Stream, announce
from chainerdqn.envs.vector import LaneStream
from chainerdqn.loops.base import Limit, Loop, Record
from chainerdqn.loops.experience import Experience
from chainerdqn.loops.updates import Updates


@dataclass(frozen=True, kw_only=True)
class ReplayTiming:
    warmup: int
    update_every: int
    target_every: int
    # If set, the target is copied by episodes instead.
    target_episodes: int | None = None
    # Updates are put off to the end of a round, when the environments have a whole round to work on.
    overlap: bool = False


class ReplayLoop(Loop):
    """All streams' actions are chosen in one batch, and before learning, so that remote streams emulate meanwhile."""

    saved = (*Loop.saved, "actor", "learner", "experience", "updates")

    def __init__(
        self, experience: Experience, actor: Actor, learner: Learner, updates: Updates, timing: ReplayTiming
    ) -> None:
        self.experience, self.actor, self.learner, self.updates = experience, actor, learner, updates
        self._timing = timing
        # The actions of the streams that have yet to step in this round.
        self._actions: list[int] = []
        self._updates_due = 0

    def advance(self, limit: Limit) -> list[Record]:
        timing, experience = self._timing, self.experience
        self._choose_actions()
        turn = len(experience.streams) - len(self._actions)
        if experience.streams[turn].is_waiting:
            experience.wake(turn)
            del self._actions[0]
            self._act_and_learn()
            return []
        episode = experience.step(turn, self._actions[0]).episode
        del self._actions[0]  # only now, so that a step that raises is made again on resume
        self.steps += 1
        records = [self._episode_record(episode, **self.actor.explorer.report(self.steps))] if episode else []
        is_warm = self.steps >= timing.warmup
        if is_warm and self.steps % timing.update_every == 0 and len(experience.buffer):
            self._updates_due += 1
        self._act_and_learn()
        if is_warm:
            if timing.target_episodes is None:
                target_is_due = self.steps % timing.target_every == 0
            else:
                target_is_due = episode is not None and self.episodes % timing.target_episodes == 0
            if target_is_due:
                self.learner.copy_target()
        return records

    def _act_and_learn(self) -> None:
        may_learn = not (self._timing.overlap and self._actions)
        self._choose_actions()
        while may_learn and self._updates_due and len(self.experience.buffer):
            self._updates_due -= 1
            self.updates.make(self.learner, self.experience.buffer, self.steps)

    def _choose_actions(self) -> None:
        if not self._actions:
            self._actions = self.actor.act(self.experience.streams, self.steps)
            announce(self.experience.streams, self._actions)

    def statistics(self) -> Record:
        return {**self.actor.explorer.report(self.steps), "loss": self.learner.mean_loss()}

    def get_state(self) -> State:
        return {**super().get_state(), "actions": list(self._actions), "updates_due": self._updates_due}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        streams = self.experience.streams
        self._updates_due = min(max(int(state.get("updates_due", 0)), 0), len(streams))
        actions = indices(state["actions"], streams[0].actions)[: len(streams)]
        due = streams[len(streams) - len(actions) :]
        # A new episode may forbid what was chosen for the old one, and a vector begins only whole rounds.
        is_new_vector = isinstance(streams[0], LaneStream) and streams[0].caveat
        if not is_new_vector and all(map(Stream.allows, due, actions)):
            self._actions = actions
            announce(due, actions)
