"""An agent for each goal, trained one after the other. Those that have mastered theirs lead the way to the next."""

import collections
from collections.abc import Callable, Sequence

import gymnasium
import numpy as np

from chainerdqn._support.errors import RunError
from chainerdqn._support.state import State
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.exploration import EpsilonGreedy
from chainerdqn.envs.batch import Episode, Step, Stream
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.base import Limit, Loop, Record
from chainerdqn.networks import AgentPerGoal, Network
from chainerdqn.networks.inference import snapshot
from chainerdqn.networks.serialization import arrays_of, restore

_LEAD_IN_TRIES = 200


class Stage(Stream):
    """The episodes of one goal: frozen agents play up to it unseen, and reaching it ends the episode."""

    def __init__(self, env: gymnasium.Env, spec: EnvSpec, rng: np.random.Generator, frozen: Sequence[Network]) -> None:
        self._guides = [Actor(model, rng, EpsilonGreedy(spec.epsilon)) for model in frozen]
        self._own_steps = 0
        super().__init__(env, spec, rng)
        self.goal_size = 0

    def _current_goal(self) -> int:
        assert self.goal is not None
        return int(self.goal.argmax())

    def _begin(self) -> None:
        for _ in range(_LEAD_IN_TRIES):
            super()._begin()
            while (goal := self._current_goal()) < len(self._guides):
                if self._apply(self._guides[goal].act([self], 0)[0]).episode:
                    break
            if goal == len(self._guides):
                return
        raise RunError(
            f"the frozen agents did not lead to goal {len(self._guides)} in {_LEAD_IN_TRIES} episodes",
            "train anew with a higher --mastery, --mastery-tries or --eval-epsilon",
        )

    def _reset(self, seed: int) -> None:
        super()._reset(seed)
        self._own_steps = 0

    def _apply(self, action: int) -> Step:
        is_own = self._current_goal() == len(self._guides)
        step = super()._apply(action)
        self._own_steps += is_own
        if is_own and step.is_last:
            return step._replace(episode=Episode(step.reward, self._own_steps, int(step.reward > 0)))
        return step


class CurriculumLoop(Loop):
    """`start_stage` gives the loop that trains the next agent, with its own replay, optimizer and schedules."""

    saved = (*Loop.saved, "_stage")

    def __init__(
        self,
        goals: int,
        start_stage: Callable[[Sequence[Network]], Loop],
        on_mastery: Callable[[AgentPerGoal], None],
        mastery: float,
        tries: int,
    ) -> None:
        self._goals, self._start_stage, self._on_mastery, self._mastery = goals, start_stage, on_mastery, mastery
        self._frozen: list[Network] = []
        self._outcomes: collections.deque[bool] = collections.deque(maxlen=tries)
        self._stage = start_stage([])

    @property
    def model(self) -> AgentPerGoal:
        agents = self._frozen if self.finished else [*self._frozen, self._stage.model]
        return AgentPerGoal(*map(snapshot, agents))

    def advance(self, limit: Limit) -> list[Record]:
        records = self._stage.advance(limit)
        self.steps += 1
        if not records:
            return records
        self.episodes += 1
        outcomes, goal = self._outcomes, len(self._frozen)
        outcomes.append(records[0]["score"] > 0)
        success = sum(outcomes) / len(outcomes)
        records[0].update(step=self.steps, episode=self.episodes, goal=goal, success=success)
        if len(outcomes) == outcomes.maxlen and success >= self._mastery:
            records.append({"kind": "mastered", "step": self.steps, "goal": goal, "success": success})
            self._freeze()
        return records

    def _freeze(self) -> None:
        self._on_mastery(self.model)
        self._frozen.append(snapshot(self._stage.model))
        self._outcomes.clear()
        self.finished = len(self._frozen) == self._goals
        if not self.finished:
            del self._stage  # its replay goes before the next is allocated
            self._stage = self._start_stage(self._frozen)

    def statistics(self) -> Record:
        return self._stage.statistics()

    def get_state(self) -> State:
        return {
            **super().get_state(),
            "frozen": [arrays_of(model) for model in self._frozen],
            "outcomes": list(self._outcomes),
        }

    def set_state(self, state: State) -> None:
        self._outcomes.clear()
        self._outcomes.extend(map(bool, state["outcomes"]))
        self._frozen = [snapshot(self._stage.model) for _ in state["frozen"][: self._goals]]
        for model, arrays in zip(self._frozen, state["frozen"], strict=True):
            restore(model, arrays)
        self.finished = len(self._frozen) == self._goals
        del self._stage
        self._stage = self._start_stage(self._frozen[: self._goals - 1])
        super().set_state(state)
