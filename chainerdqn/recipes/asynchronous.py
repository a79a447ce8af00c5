"""Asynchronous one-step Q-learning."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn._support.schema import Settings, option
from chainerdqn.agent.exploration import EpsilonGreedy, Exploration
from chainerdqn.agent.policy import Actor
from chainerdqn.agent.rewards import Shaping
from chainerdqn.agent.schedules import Linear
from chainerdqn.envs.atari.game import GYM_V0, AtariProtocol
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.evaluation.display import LiveView
from chainerdqn.evaluation.episodes import evaluate
from chainerdqn.loops.asynchronous import AsyncLoop, Worker, WorkerSettings
from chainerdqn.networks import Network
from chainerdqn.recipes.base import OriginalFlags, Recipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.environment import StackSettings
from chainerdqn.recipes.groups.learning import LossSettings, OptimizerSettings
from chainerdqn.recipes.groups.network import NetworkSettings, q_network
from chainerdqn.recipes.groups.replay import DiscountSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings

# Mnih et al. 2016, section 8.
FINAL_EPSILONS, THEIR_CHANCES = (0.1, 0.01, 0.5), (0.4, 0.3, 0.3)


@dataclass(frozen=True, kw_only=True)
class AsyncEnv(StackSettings):
    width: int = option(
        84, "Atari: the width of a frame", low=8, high=160, alias="resized_width", fixed=True, atari_only=True
    )
    height: int = option(
        84, "Atari: the height of a frame", low=8, high=160, alias="resized_height", fixed=True, atari_only=True
    )

    def protocol(self) -> AtariProtocol:
        return dataclasses.replace(GYM_V0, screen="grey", size=(self.height, self.width), three_paddle_actions=True)


class AsyncNetwork(NetworkSettings):
    def build(self, signature: Signature, spec: EnvSpec, rng: np.random.Generator) -> Network:
        convolutions = ((16, 8, 4, 2), (32, 4, 2, 2))
        return q_network(signature, spec, rng, scale=1 / 255, convolutions=convolutions, hidden=(256,))


@dataclass(frozen=True, kw_only=True)
class EpsilonPerActor(Settings):
    epsilon_steps: int = option(
        1_000_000, "an actor's own steps until its final epsilon", alias="anneal_epsilon_timesteps"
    )

    def build(self, actors: int, rng: np.random.Generator) -> list[Exploration]:
        finals = rng.choice(FINAL_EPSILONS, actors, p=THEIR_CHANCES).tolist()
        return [Exploration(EpsilonGreedy(Linear(1.0, final, self.epsilon_steps))) for final in finals]


@dataclass(frozen=True, kw_only=True)
class AsyncFlags(OriginalFlags):
    experiment: str | None = option(None, "the run's name in the folders below; none: async")
    checkpoint_dir: StrPath | None = option(None, "the run goes into PATH/EXPERIMENT; none: runs")
    summary_dir: StrPath | None = option(None, "the TensorBoard events go into PATH/EXPERIMENT")
    testing: bool = option(False, "evaluate a model instead of training")
    checkpoint_path: StrPath | None = option(None, "the model or run to evaluate")
    num_eval_episodes: int = option(100, "games to evaluate it on", low=1)
    eval_dir: StrPath | None = option(None, "the first is recorded in PATH/EXPERIMENT/eval.mp4; none: runs")

    def carry_out(self, train: Callable[..., str], arguments: dict[str, Any]) -> str:
        name = self.experiment or "async"
        if self.testing:
            if self.checkpoint_path is None:
                raise InputError("--testing needs a model", "add --checkpoint-path MODEL")
            video = Path(self.eval_dir or "runs", name, "eval.mp4")
            shared = {key: arguments[key] for key in ("env", "seed", "device") if key in arguments}
            return f"{evaluate(self.checkpoint_path, self.num_eval_episodes, video=video, **shared)}\nvideo in {video}"
        if self.experiment or self.checkpoint_dir:
            arguments.setdefault("out", Path(self.checkpoint_dir or "runs", name))
        if self.summary_dir:
            arguments["tensorboard_dir"] = Path(self.summary_dir, name).absolute()
        return train(**arguments)


class Async(Recipe):
    """Asynchronous one-step Q-learning: actor-learner threads on one network, with no replay."""

    original_flags = AsyncFlags
    run = RunSettings(steps=80_000_000, threads=1)
    environment = AsyncEnv(env="Breakout")
    network = AsyncNetwork()
    loss = LossSettings()
    optimizer = OptimizerSettings()
    exploration = EpsilonPerActor()
    returns = DiscountSettings()
    workers = WorkerSettings()
    evaluation = EvaluationSettings(eval_every=100_000)

    @property
    def renders(self) -> bool:
        return self.workers.show_training

    def for_one_instance(self, is_copied: bool) -> dict[str, Any]:
        return {"actors": 1}

    def build(self, builder: Builder) -> AsyncLoop:
        settings, signature, workers = self.workers, builder.signature, []
        learner = self.learner(builder, signature, settings.update_every)
        explorations = self.exploration.build(settings.actors, builder.generator("final epsilons"))
        for index, exploration in enumerate(explorations):
            envs = builder.envs()
            policy = builder.policy(learner, exploration, signature, envs.count, index)
            workers.append(Worker(Actor(envs, policy, Shaping("clip")), self.returns.gamma))
        envs_shown = [builder.maker.instance(index) for index in range(settings.actors)]
        show = builder.closing(LiveView(envs_shown)).show if settings.show_training else None
        return builder.closing(AsyncLoop(workers, learner, settings, show))
