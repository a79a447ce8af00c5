"""Settings and wiring of a learner that draws from a large replay, whoever fills it."""

import abc
from dataclasses import dataclass
from typing import Any

from chainerdqn import ops
from chainerdqn._support.schema import option
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.agent.schedules import Linear
from chainerdqn.envs.atari import AtariProtocol
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.envs.stream import Stream
from chainerdqn.loops.recording import Rewards
from chainerdqn.loops.updates import ReplayUpdates
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.parts import Parts
from chainerdqn.replay import ReplayBuffer


@dataclass(frozen=True, kw_only=True)
class LearningRecipe(Recipe):
    capacity: int = option(100_000, "transitions in the replay", low=1)
    batch_size: int = option(32, "transitions in each update", low=1, high=4096)
    warmup: int = option(1000, "steps before learning starts")
    target_every: int = option(1000, "steps between copies of the target network", low=1)
    n_step: int = option(1, "rewards in each return", low=1, high=256)
    double: bool = option(True, "double Q-learning")
    dueling: bool = option(True, "separate streams for value and advantage")
    huber: float | None = option(1.0, "the threshold of the Huber loss; none: squared error", low=1e-6)
    alpha: float = option(0.0, "the priority exponent; 0: uniform replay", high=1)
    beta: float = option(0.4, "the importance-weight exponent at the start; it rises to 1", high=1)
    beta_steps: int = option(500_000, "steps until beta is 1")
    adam_eps: float = option(1e-8, "Adam's epsilon", low=1e-30)
    clip_value: float | None = option(None, "clip each element of the gradient to this size", low=1e-30)
    clip_norm: float | None = option(None, "clip the norm of the whole gradient to this size", low=1e-30)
    final_learning_rate: float | None = option(None, "the rate falls linearly to this; none: it stays", high=1e6)
    decay_steps: int = option(1_000_000, "steps until the learning rate is final")
    rewards: Rewards = option("clip", "what is learnt from: raw or clipped rewards, their root, or their 3/4 power")
    life_loss: bool = option(True, "a lost life ends the return, though not the game")
    envs: int = option(1, "environments that take turns; their actions are chosen in one batch", low=1, high=256)

    def check(self) -> None:
        for smaller in ("batch_size", "envs", "n_step"):
            self.require_order(smaller, "capacity")

    @abc.abstractmethod
    def layout(self, stream: Stream) -> dict[str, Any]:
        """The fields of the network's Layout, beyond those that the environment decides."""

    def optimizer(self) -> Any:
        return ops.Adam(self.learning_rate, eps=self.adam_eps, clip_value=self.clip_value, clip_norm=self.clip_norm)

    def objective(self) -> Objective:
        return QLearning(self.double, self.huber)

    def learner(self, parts: Parts, stream: Stream, index: int = 0) -> Learner:
        """`index` tells apart the generators of several learners in one run."""
        sizes: dict[str, Any] = {
            "observation": stream.observation_shape,
            "actions": stream.actions,
            "goal_size": stream.goal_size,
        }
        model = parts.network(
            stream, lambda rng: QNetwork(Layout(**sizes, dueling=self.dueling, **self.layout(stream)), rng), index
        )
        return parts.learner(model, self.optimizer(), self.objective(), stream, self.batch_size, index)

    def buffer(self, parts: Parts, stream: Stream, streams: int, index: int = 0) -> ReplayBuffer:
        return ReplayBuffer(
            self.capacity,
            stream.frame_shape,
            stream.dtype,
            stack=stream.stack,
            n_step=self.n_step,
            gamma=self.gamma,
            alpha=self.alpha,
            streams=streams,
            seed=parts.generator("replay", index),
            goal_size=stream.goal_size,
        )

    def updates(self) -> ReplayUpdates:
        final_rate = self.learning_rate if self.final_learning_rate is None else self.final_learning_rate
        rate = Linear(self.learning_rate, final_rate, self.decay_steps)
        return ReplayUpdates(self.batch_size, Linear(self.beta, 1.0, self.beta_steps), rate)


@dataclass(frozen=True, kw_only=True)
class GameSettings(Recipe):
    stack: int = option(4, "frames in each observation", low=1, high=64)
    subtract_background: bool = option(False, "Atari: show only how each screen differs from the game's opening")
    sticky: float = option(0.0, "Atari: the chance that a frame repeats the last action", high=1)
    noops: int = option(30, "Atari: the most no-op frames at the start of a game", high=1000)
    max_steps: int = option(27_000, "Atari: the time limit of a game", low=1, high=10**6)

    def environment(self) -> EnvSpec:
        atari = AtariProtocol(
            subtract_background=self.subtract_background, sticky=self.sticky, noops=self.noops, max_steps=self.max_steps
        )
        return EnvSpec(id=self.env, stack=self.stack, atari=atari, epsilon=self.eval_epsilon)
