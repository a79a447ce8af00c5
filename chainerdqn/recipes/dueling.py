"""A dueling double DQN with prioritized replay, and goals."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from chainerdqn._support.errors import InputError
from chainerdqn._support.messages import tell
from chainerdqn._support.schema import option
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.signature import split_goal
from chainerdqn.envs.spec import GOAL_SETS, EnvSpec, GoalSet
from chainerdqn.loops.base import Loop
from chainerdqn.loops.curriculum import CurriculumLoop, Stage
from chainerdqn.models import save_model
from chainerdqn.networks import AgentPerGoal, Network
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.dqn import DqnRecipe
from chainerdqn.recipes.groups.base import Settings
from chainerdqn.recipes.groups.environment import ParallelAtariSettings
from chainerdqn.recipes.groups.exploration import ExplorationSettings
from chainerdqn.recipes.groups.loss import QLearningSettings
from chainerdqn.recipes.groups.network import QNetworkSettings
from chainerdqn.recipes.groups.optimizer import AdamSettings
from chainerdqn.recipes.groups.replay import ReplaySettings, TimingSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class GoalEnv(ParallelAtariSettings):
    goals: GoalSet | None = option(
        None, "pursue these goals for intrinsic reward; they bring their own --env", fixed=True
    )
    goal_count: int | None = option(None, "keep to the first so many goals", low=1, high=256, fixed=True)

    def check(self) -> None:
        if self.goals and self.env is None:
            raise InputError("goals belong to their own environment", "wrap yours in chainerdqn.envs.GoalWrapper")
        if self.goal_count and not self.goals:
            raise InputError("goal_count needs goals", "add --goals, or leave it out")

    def updated(self, changes: Mapping[str, Any]) -> Self:
        game = super().updated(changes)
        if not game.goals or game.env != self.env:
            return game
        home = GOAL_SETS[game.goals][0]
        if "env" in changes:
            tell(f"warning: env {game.env} has no effect, since the goals {game.goals!r} belong to {home}")
        return dataclasses.replace(game, env=home)

    def build(self) -> EnvSpec:
        return dataclasses.replace(super().build(), goals=self.goals, goal_count=self.goal_count)


@dataclass(frozen=True, kw_only=True)
class DuelingNetwork(QNetworkSettings):
    hidden: int = option(512, "the hidden units of each branch", low=1, fixed=True)

    def layers(self, stream: Stream, spec: EnvSpec) -> dict[str, Any]:
        torso = {"scale": 1 / 256, "convolutions": ((16, 5, 2, 0), (32, 5, 2, 0), (32, 5, 2, 0)), "batch_norm": True}
        return {**torso, "branch": self.hidden, "slope": 0.01}


@dataclass(frozen=True, kw_only=True)
class CurriculumSettings(Settings):
    agent_per_goal: bool = option(
        False, "train an agent for each goal in turn, instead of one that is told the goal", fixed=True
    )
    mastery: float = option(0.9, "the share of successes at which a goal's agent is frozen and saved", high=1)
    mastery_tries: int = option(100, "the number of latest tries that this share is taken over", low=1, high=10**5)


class Dueling(DqnRecipe):
    """A dueling double DQN with BatchNorm, prioritized replay and optional goals."""

    run = RunSettings(steps=1_000_000)
    environment: GoalEnv = GoalEnv()
    network = DuelingNetwork()
    loss = QLearningSettings()
    optimizer = AdamSettings(clip_value=1.0)
    exploration = ExplorationSettings()
    replay = ReplaySettings(batch_size=128, alpha=0.6)
    timing = TimingSettings()
    curriculum = CurriculumSettings()
    evaluation = EvaluationSettings()

    def check(self) -> None:
        super().check()
        if self.curriculum.agent_per_goal and self.environment.processes:
            raise InputError("agent_per_goal emulates in this process", "set emulator_processes to 0")

    def build(self, builder: Builder) -> Loop:
        if not self.curriculum.agent_per_goal:
            return super().build(builder)
        envs = [builder.env() for _ in range(self.timing.envs)]
        _, goals = split_goal(envs[0].observation_space)
        if not goals:
            raise InputError("agent_per_goal needs goals", "add --goals, or wrap the environment in a GoalWrapper")

        def start_stage(frozen: Sequence[Network]) -> Loop:
            goal, spec = len(frozen), builder.spec
            streams = [
                Stage(env, spec, builder.generator(f"episodes of goal {goal}", index), frozen)
                for index, env in enumerate(envs)
            ]
            return self.replay_loop(builder, streams, goal)

        def save(agents: AgentPerGoal) -> None:
            assert agents[0].environment
            agents.environment = dataclasses.replace(agents[0].environment, goal_count=len(agents))
            save_model(agents, builder.folder / f"goal-{len(agents) - 1}.npz")

        mastery, tries = self.curriculum.mastery, self.curriculum.mastery_tries
        return CurriculumLoop(self.environment.goal_count or goals, start_stage, save, mastery, tries)
