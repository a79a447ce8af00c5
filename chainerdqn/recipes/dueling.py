"""A dueling double DQN with prioritized replay, and goals."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.envs.names import canonical_id
from chainerdqn.envs.spec import GOAL_SETS, EnvSpec, GoalSet
from chainerdqn.loops.base import Loop
from chainerdqn.loops.curriculum import CurriculumLoop, CurriculumSettings, Stage
from chainerdqn.loops.replay import TimingSettings
from chainerdqn.models import save_model
from chainerdqn.networks import AgentPerGoal, Network
from chainerdqn.recipes.base import DqnRecipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.environment import AtariSettings, ParallelSettings
from chainerdqn.recipes.groups.learning import AdamSettings, ExplorationSettings, QLearningSettings
from chainerdqn.recipes.groups.network import Layers, QNetworkSettings
from chainerdqn.recipes.groups.replay import ReplaySettings, ReturnSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class GoalEnv(AtariSettings):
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
        """The goals bring their own environment, in place of the default one."""
        settings = super().updated(changes)
        is_default = settings.goals and settings.env == self.env
        return dataclasses.replace(settings, env=GOAL_SETS[settings.goals][0]) if is_default else settings  # type: ignore[index]


@dataclass(frozen=True, kw_only=True)
class DuelingNetwork(QNetworkSettings):
    hidden: int = option(512, "the hidden units of each branch", low=1, fixed=True)

    def layers(self) -> Layers:
        torso = {"scale": 1 / 256, "convolutions": ((16, 5, 2, 0), (32, 5, 2, 0), (32, 5, 2, 0)), "batch_norm": True}
        return super().layers() | torso | {"branch": self.hidden, "slope": 0.01}


class Dueling(DqnRecipe):
    """A dueling double DQN with BatchNorm, prioritized replay and optional goals."""

    run = RunSettings(steps=1_000_000)
    environment: GoalEnv = GoalEnv()
    network = DuelingNetwork()
    loss = QLearningSettings()
    optimizer = AdamSettings(clip_value=1.0)
    exploration = ExplorationSettings()
    returns = ReturnSettings()
    replay = ReplaySettings(batch_size=128, alpha=0.6)
    parallel = ParallelSettings()
    timing = TimingSettings()
    curriculum = CurriculumSettings()
    evaluation = EvaluationSettings()

    def check(self) -> None:
        if self.curriculum.agent_per_goal and self.parallel.env_processes:
            raise InputError("agent_per_goal emulates in this process", "set env_processes to 0")

    def without_effect(self, given: Mapping[str, Any], own: Iterable[str]) -> dict[str, str]:
        goals, home = self.environment.goals, self.environment.env
        is_replaced = goals and "env" in given and canonical_id(given["env"]) != home
        reasons = {"env": f"the goals {goals!r} belong to {home}"} if is_replaced else {}
        return super().without_effect(given, own) | reasons

    def spec(self) -> EnvSpec:
        spec = super().spec()
        return dataclasses.replace(spec, goal_input=spec.goal_input or self.curriculum.agent_per_goal)

    def build(self, builder: Builder) -> Loop:
        if not self.curriculum.agent_per_goal:
            return super().build(builder)
        goals, count = builder.signature.goal_size, self.parallel.envs
        if not goals or builder.maker.lanes:
            remedy = "add --goals, or wrap a single environment in a GoalWrapper"
            raise InputError("agent_per_goal needs goals, and no VectorEnv", remedy)
        runner = builder.maker.runner(builder.signature, builder.reserve(count))

        def start_stage(frozen: Sequence[Network]) -> Loop:
            goal = len(frozen)
            generators = [builder.generator(f"episodes of goal {goal}", index) for index in range(count)]
            signature = dataclasses.replace(builder.signature, goal_size=0)
            learner = self.learner(builder, signature, self.replay.batch_size, goal)
            stage = Stage(runner, generators, frozen, builder.spec.epsilon)
            return self.replay_loop(builder, learner, stage, signature, goal)

        def save(agents: AgentPerGoal) -> None:
            assert agents[0].environment
            agents.environment = dataclasses.replace(agents[0].environment, goal_count=len(agents))
            save_model(agents, builder.folder / f"goal-{len(agents) - 1}.npz")

        return CurriculumLoop(self.environment.goal_count or goals, start_stage, save, self.curriculum)
