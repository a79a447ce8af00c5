"""How an agent learns: what is minimised, how gradients change the weights, and how it explores."""

from dataclasses import dataclass
from typing import Literal

import chainer

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Settings, option
from chainerdqn.agent.exploration import Boltzmann, EpsilonGreedy, Exploration
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.agent.schedules import SHORTEST, Exponential, Linear, Schedule, Tanh


@dataclass(frozen=True, kw_only=True)
class LossSettings(Settings):
    def build(self) -> Objective:
        return QLearning()


@dataclass(frozen=True, kw_only=True)
class QLearningSettings(LossSettings):
    double: bool = option(True, "double Q-learning")
    huber: float | None = option(1.0, "the threshold of the Huber loss; none: squared error", low=1e-6)

    def build(self) -> Objective:
        return QLearning(self.double, self.huber)


@dataclass(frozen=True, kw_only=True)
class MunchausenLoss(QLearningSettings):
    munchausen: float | None = option(
        0.03, "the temperature of Munchausen targets; none: plain Q-learning", low=1e-6, high=1e6, formerly=None
    )

    def check(self) -> None:
        if self.munchausen and self.double:
            raise InputError("Munchausen targets have no double form", "add --munchausen none, or leave --double out")

    def build(self) -> Objective:
        return QLearning(self.double, self.huber, munchausen=self.munchausen)


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings(Settings):
    """Adam as Chainer has it, at a constant rate."""

    learning_rate: float = option(1e-4, "the optimizer's step size", high=1e6)

    def build(self, batch_size: int) -> chainer.Optimizer:
        return ops.Adam(self.learning_rate)

    def schedule(self) -> Schedule | None:
        return None


@dataclass(frozen=True, kw_only=True)
class AdamSettings(OptimizerSettings):
    final_learning_rate: float | None = option(None, "the rate falls linearly to this; none: it stays", high=1e6)
    decay_steps: int = option(1_000_000, "steps until the learning rate is final", scales_down_to=SHORTEST)
    adam_eps: float = option(1e-8, "Adam's epsilon", low=1e-30)
    clip_value: float | None = option(None, "clip each element of the gradient to this size", low=1e-30)
    clip_norm: float | None = option(None, "clip the norm of the whole gradient to this size", low=1e-30)

    def build(self, batch_size: int) -> chainer.Optimizer:
        return ops.Adam(self.learning_rate, eps=self.adam_eps, clip_value=self.clip_value, clip_norm=self.clip_norm)

    def schedule(self) -> Schedule | None:
        if self.final_learning_rate is None:
            return None
        return Linear(self.learning_rate, self.final_learning_rate, self.decay_steps)


@dataclass(frozen=True, kw_only=True)
class ExplorationSettings(Settings):
    random_warmup: bool = option(True, "act at random during the warm-up, and start the epsilon schedule after it")
    exploration: Literal["epsilon", "boltzmann"] = option("epsilon", "with boltzmann, epsilon is the temperature")
    schedule: Literal["linear", "tanh", "exponential"] = option("linear", "how epsilon falls")
    epsilon_start: float = option(1.0, "epsilon at the start")
    epsilon_end: float = option(0.02, "epsilon at the end", at_most="epsilon_start")
    epsilon_steps: int = option(50_000, "steps of the linear or tanh schedule", scales_down_to=SHORTEST)
    epsilon_restart: int | None = option(None, "restart the linear or tanh schedule every so many steps", low=1)
    epsilon_decay: float = option(0.9996, "the exponential schedule's factor per step", high=1)
    detours: float = option(
        0.0, "the chance of starting to hold a random action; less in later envs", high=1, formerly=0.0
    )

    def check(self) -> None:
        if self.exploration == "epsilon" and self.epsilon_start > 1:
            raise InputError(f"epsilon_start is a probability, not {self.epsilon_start}", "give at most 1")
        if self.schedule == "exponential" and self.epsilon_restart:
            raise InputError("the exponential schedule does not restart", "choose --schedule tanh or linear")

    def build(self, warmup: int) -> Exploration:
        delay = warmup if self.random_warmup else 0
        kind = Boltzmann if self.exploration == "boltzmann" else EpsilonGreedy
        return Exploration(kind(self._schedule(delay)), self.detours, delay, patience=1)

    def _schedule(self, delay: int) -> Schedule:
        if self.schedule == "exponential":
            return Exponential(self.epsilon_start, self.epsilon_end, self.epsilon_decay, delay)
        shape = Tanh if self.schedule == "tanh" else Linear
        return shape(self.epsilon_start, self.epsilon_end, self.epsilon_steps, delay, self.epsilon_restart)
