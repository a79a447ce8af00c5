"""Asynchronous one-step Q-learning."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn._support.schema import option
from chainerdqn.agent.exploration import EpsilonGreedy
from chainerdqn.agent.schedules import Linear
from chainerdqn.envs.atari.game import GYM_V0
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.evaluation.scores import evaluate
from chainerdqn.loops.asynchronous import AsyncLoop, AsyncTiming, Worker
from chainerdqn.networks import Network
from chainerdqn.recipes.base import OriginalFlags, Recipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.base import Settings
from chainerdqn.recipes.groups.environment import EnvSettings
from chainerdqn.recipes.groups.exploration import Exploration
from chainerdqn.recipes.groups.loss import LossSettings
from chainerdqn.recipes.groups.network import NetworkSettings, q_network
from chainerdqn.recipes.groups.optimizer import OptimizerSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings

# Mnih et al. 2016, section 8.
FINAL_EPSILONS, THEIR_CHANCES = (0.1, 0.01, 0.5), (0.4, 0.3, 0.3)


@dataclass(frozen=True, kw_only=True)
class AsyncEnv(EnvSettings):
    stack: int = option(4, "frames in each observation", low=1, high=64, alias="agent_history_length", fixed=True)
    width: int = option(
        84, "Atari: the width of a frame", low=8, high=160, alias="resized_width", fixed=True, atari_only=True
    )
    height: int = option(
        84, "Atari: the height of a frame", low=8, high=160, alias="resized_height", fixed=True, atari_only=True
    )

    def build(self) -> EnvSpec:
        atari = dataclasses.replace(GYM_V0, screen="grey", size=(self.height, self.width), three_paddle_actions=True)
        return EnvSpec(id=self.env, stack=self.stack, atari=atari)


class AsyncNetwork(NetworkSettings):
    def build(self, stream: Stream, spec: EnvSpec, rng: np.random.Generator) -> Network:
        return q_network(stream, spec, rng, scale=1 / 255, convolutions=((16, 8, 4, 2), (32, 4, 2, 2)), hidden=(256,))


@dataclass(frozen=True, kw_only=True)
class EpsilonPerActor(Settings):
    epsilon_steps: int = option(
        1_000_000, "an actor's own steps until its final epsilon", alias="anneal_epsilon_timesteps"
    )

    def build(self, actors: int, rng: np.random.Generator) -> list[Exploration]:
        finals = rng.choice(FINAL_EPSILONS, actors, p=THEIR_CHANCES).tolist()
        return [Exploration(EpsilonGreedy(Linear(1.0, final, self.epsilon_steps))) for final in finals]


@dataclass(frozen=True, kw_only=True)
class WorkerSettings(Settings):
    actors: int = option(8, "actor-learner threads", low=1, high=256, alias="num_concurrent", fixed=True)
    round_robin: bool = option(False, "take turns in one thread, so that a seed gives the same run")
    gamma: float = option(0.99, "the discount per step", high=1)
    update_every: int = option(
        32, "an actor's steps between its updates", low=1, high=4096, alias="network_update_frequency"
    )
    target_every: int = option(
        10_000, "steps between copies of the target", low=1, alias="target_network_update_frequency"
    )
    show_training: bool = option(False, "show the actors' screens in a window", incidental=True)

    def timing(self) -> AsyncTiming:
        steps_between_pauses = self.actors * (4 if self.show_training else 64)
        return AsyncTiming(self.update_every, self.target_every, self.round_robin, steps_between_pauses)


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
    workers = WorkerSettings()
    evaluation = EvaluationSettings(eval_every=100_000)

    def build(self, builder: Builder) -> AsyncLoop:
        streams = builder.streams(self.workers.actors, render=self.workers.show_training)
        if streams[0].goal_size:
            raise InputError("async takes no goals", "use the recipe dueling")
        learner = self.learner(builder, streams[0], self.workers.update_every)
        explorations = self.exploration.build(len(streams), builder.generator("final epsilons"))
        workers = [
            Worker(stream, builder.actor(learner, explorations[index], [stream], index), self.workers.gamma)
            for index, stream in enumerate(streams)
        ]
        loop = AsyncLoop(workers, learner, self.workers.timing())
        builder.resources.callback(loop.close)
        return loop
