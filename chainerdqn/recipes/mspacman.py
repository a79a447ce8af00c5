"""The first program, number for number. It barely learns, and is not to be tuned."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.objectives import QLearning
from chainerdqn.envs.atari import GYM_V0
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.recording import Recorder
from chainerdqn.loops.sweep import SweepLoop, SweepTiming
from chainerdqn.networks.convnet import ConvNet, pooled_features
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.parts import Parts
from chainerdqn.replay import ReplayBuffer


@dataclass(frozen=True, kw_only=True)
class MsPacman(Recipe):
    """The original Chainer MsPacman DQN, number for number."""

    default_length = ("episodes", 100)

    learning_rate: float = 1e-3
    eval_every: int = 10_000
    eval_episodes: int = 3
    eval_epsilon: float = 0.0
    capacity: int = option(500, "transitions in memory; learning starts when it is full", low=1)
    batch_size: int = option(100, "transitions in each update", low=1, high=4096)
    sweep_every: int = option(50, "steps between shuffled passes over the memory", low=1)
    target_every: int = option(100, "steps between copies of the target network", low=1)
    explore_steps: int = option(1000, "steps before epsilon starts to fall from 1")
    epsilon_drop: float = option(0.001, "how much epsilon falls with each pass", high=1)
    epsilon_end: float = option(0.0, "the lowest epsilon", high=1)
    max_steps: int = option(10_000, "the time limit of an episode, which counts as terminal", low=1, high=10**6)

    def environment(self) -> EnvSpec:
        atari = dataclasses.replace(GYM_V0, max_steps=self.max_steps)
        return EnvSpec(id=self.env, atari=atari, epsilon=self.eval_epsilon)

    def epsilon(self, passes: int) -> float:
        return max(1 - self.epsilon_drop * passes, self.epsilon_end)

    def build(self, parts: Parts) -> SweepLoop:
        (stream,) = parts.streams()
        parts.require_pixels(stream)

        def convnet(rng: np.random.Generator) -> ConvNet:
            shape = stream.frame_shape
            if shape[:-2] != (3,) or not pooled_features((shape[1], shape[2])):
                raise InputError(
                    f"the ConvNet takes large colour screens, but {parts.env_name} gives shape {shape}; "
                    "use an Atari game, or the recipe dueling"
                )
            return ConvNet(stream.actions, screen=(shape[1], shape[2]), rng=rng)

        model = parts.network(stream, convnet)
        buffer = ReplayBuffer(
            self.capacity,
            stream.frame_shape,
            stream.dtype,
            gamma=self.gamma,
            seed=parts.generator("replay"),
            goal_size=stream.goal_size,
        )
        remember_targets = parts.device.gpu is None and ops.kernels_enabled() and not stream.goal_size
        objective = QLearning(mean_over_actions=True)
        learner = parts.learner(model, ops.Adam(self.learning_rate), objective, stream, self.batch_size)
        return SweepLoop(
            Recorder([stream], buffer, limit_is_terminal=True),
            Actor(model, parts.generator("actor"), predictor=learner.predict),
            learner,
            self.epsilon,
            SweepTiming(self.batch_size, self.sweep_every, self.target_every, self.explore_steps, remember_targets),
        )
