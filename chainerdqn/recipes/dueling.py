"""A dueling double DQN with prioritized replay, and goals."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.envs.spec import GOAL_SETS, EnvSpec, GoalSet, split_goal
from chainerdqn.envs.stream import Stream
from chainerdqn.loops.base import Loop
from chainerdqn.loops.curriculum import CurriculumLoop, Stage
from chainerdqn.networks import AgentPerGoal
from chainerdqn.recipes.parts import Parts
from chainerdqn.recipes.replay_family import PixelRecipe


@dataclass(frozen=True, kw_only=True)
class Dueling(PixelRecipe):
    """A dueling double DQN with BatchNorm, prioritized replay and optional goals."""

    default_length = ("steps", 1_000_000)

    batch_size: int = 128
    alpha: float = 0.6
    clip_value: float | None = 1.0
    hidden: int = option(512, "the hidden units of each stream", low=1)
    goals: GoalSet | None = option(None, "pursue these goals for intrinsic reward; they bring their own --env")
    goal_count: int | None = option(None, "keep to the first so many goals", low=1, high=256)
    agent_per_goal: bool = option(False, "train an agent for each goal in turn, instead of one that is told the goal")
    mastery: float = option(0.9, "the share of successes at which a goal's agent is frozen and saved", high=1)
    mastery_tries: int = option(100, "the number of latest tries that this share is taken over", low=1, high=10**5)

    def check(self) -> None:
        super().check()
        if self.goals and self.env == Dueling.env:
            object.__setattr__(self, "env", GOAL_SETS[self.goals][0])
        if self.goals and self.env is None:
            raise InputError("goals belong to their own environment; wrap yours in chainerdqn.envs.GoalWrapper instead")
        if self.goal_count and not self.goals:
            raise InputError("goal_count needs goals; add --goals, or leave it out")
        if self.agent_per_goal and self.emulator_processes:
            raise InputError("agent_per_goal emulates in this process; set emulator_processes to 0")

    def environment(self) -> EnvSpec:
        return dataclasses.replace(super().environment(), goals=self.goals, goal_count=self.goal_count)

    def layout(self, stream: Stream) -> dict[str, Any]:
        convolutions = ((16, 5, 2, 0), (32, 5, 2, 0), (32, 5, 2, 0))
        return {
            "scale": 1 / 256,
            "convolutions": convolutions,
            "batch_norm": True,
            "stream": self.hidden,
            "slope": 0.01,
        }

    def build(self, parts: Parts) -> Loop:
        return self._curriculum(parts) if self.agent_per_goal else super().build(parts)

    def _curriculum(self, parts: Parts) -> CurriculumLoop:
        envs = [parts.env() for _ in range(self.envs)]
        _, goals = split_goal(envs[0].observation_space)
        if not goals:
            raise InputError("agent_per_goal needs goals; add --goals, or wrap the environment in a GoalWrapper")

        def start_stage(frozen: Sequence[Any]) -> Loop:
            goal = len(frozen)
            streams = [
                Stage(env, self.stack, parts.generator(f"episodes of goal {goal}", index), frozen, self.eval_epsilon)
                for index, env in enumerate(envs)
            ]
            parts.require_pixels(streams[0])
            return self.replay_loop(parts, streams, goal)

        def save(agents: AgentPerGoal) -> None:
            parts.save(agents, f"goal-{len(agents) - 1}.npz", goal_count=len(agents))

        return CurriculumLoop(self.goal_count or goals, start_stage, save, self.mastery, self.mastery_tries)
