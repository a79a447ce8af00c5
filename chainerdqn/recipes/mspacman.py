"""The first program, number for number. It barely learns, and is not to be tuned."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent.exploration import EpsilonGreedy
from chainerdqn.agent.masks import mask_extras
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.envs.atari.game import GYM_V0
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.experience import Experience
from chainerdqn.loops.sweep import SweepLoop, SweepTiming
from chainerdqn.networks import Network
from chainerdqn.networks.convnet import ConvNet, pooled_features
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.base import Settings
from chainerdqn.recipes.groups.environment import EnvSettings
from chainerdqn.recipes.groups.exploration import Exploration
from chainerdqn.recipes.groups.loss import LossSettings
from chainerdqn.recipes.groups.network import NetworkSettings, require_pixels
from chainerdqn.recipes.groups.optimizer import OptimizerSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings
from chainerdqn.replay import ReplayBuffer


@dataclass(frozen=True, kw_only=True)
class OriginalEnv(EnvSettings):
    max_steps: int = option(
        10_000, "Atari: the time limit of an episode, which counts as terminal", low=1, high=10**6, atari_only=True
    )

    def build(self) -> EnvSpec:
        return EnvSpec(id=self.env, atari=dataclasses.replace(GYM_V0, max_steps=self.max_steps))


class OriginalNetwork(NetworkSettings):
    def build(self, stream: Stream, spec: EnvSpec, rng: np.random.Generator) -> Network:
        require_pixels(stream, spec)
        shape = stream.frame_shape
        if shape[:-2] != (3,) or not pooled_features((shape[1], shape[2])):
            raise InputError(
                f"the ConvNet takes large colour screens, but {spec.id or 'the environment'} gives shape {shape}",
                "use an Atari game, or the recipe dueling",
            )
        return ConvNet(stream.actions, screen=(shape[1], shape[2]), rng=rng)


class OriginalLoss(LossSettings):
    def build(self) -> Objective:
        return QLearning(mean_over_actions=True)


@dataclass(frozen=True, kw_only=True)
class EpsilonPerPass(Settings):
    explore_steps: int = option(1000, "steps before epsilon starts to fall from 1")
    epsilon_drop: float = option(0.001, "how much epsilon falls with each pass", high=1)
    epsilon_end: float = option(0.0, "the lowest epsilon", high=1)

    def epsilon(self, passes: int) -> float:
        return max(1 - self.epsilon_drop * passes, self.epsilon_end)


@dataclass(frozen=True, kw_only=True)
class SweepSettings(Settings):
    capacity: int = option(500, "transitions in memory; learning starts when it is full", low=1, fixed=True)
    batch_size: int = option(100, "transitions in each update", low=1, high=4096)
    gamma: float = option(0.99, "the discount per step", high=1, fixed=True)
    sweep_every: int = option(50, "steps between shuffled passes over the memory", low=1)
    target_every: int = option(100, "steps between copies of the target network", low=1)


class MsPacman(Recipe):
    """The original Chainer MsPacman DQN, number for number."""

    run = RunSettings(episodes=100)
    environment = OriginalEnv()
    network = OriginalNetwork()
    loss = OriginalLoss()
    optimizer = OptimizerSettings(learning_rate=1e-3)
    exploration = EpsilonPerPass()
    replay = SweepSettings()
    evaluation = EvaluationSettings(eval_every=10_000, eval_episodes=3, eval_epsilon=0.0)

    def build(self, builder: Builder) -> SweepLoop:
        replay, (stream,) = self.replay, builder.streams()
        learner = self.learner(builder, stream, replay.batch_size)
        explorer = EpsilonGreedy(lambda step: self.exploration.epsilon(loop.passes))
        actor = builder.actor(learner, Exploration(explorer), [stream])
        buffer = ReplayBuffer(
            replay.capacity,
            stream.frame_shape,
            stream.dtype,
            gamma=replay.gamma,
            seed=builder.generator("replay"),
            goal_size=stream.goal_size,
            extras=mask_extras(stream),
        )
        on_cpu_kernels = builder.device.gpu is None and ops.kernels_enabled()
        remember_targets = on_cpu_kernels and not stream.goal_size and builder.own.loss is None
        timing = SweepTiming(
            replay.batch_size, replay.sweep_every, replay.target_every, self.exploration.explore_steps, remember_targets
        )
        loop: SweepLoop = SweepLoop(Experience([stream], buffer, limit_is_terminal=True), actor, learner, timing)
        return loop
