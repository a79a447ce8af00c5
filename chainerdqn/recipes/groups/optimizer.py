"""How gradients change the weights."""

from dataclasses import dataclass

import chainer

from chainerdqn import ops
from chainerdqn._support.schema import option
from chainerdqn.agent.schedules import Linear, Schedule
from chainerdqn.recipes.groups.base import Settings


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
    decay_steps: int = option(1_000_000, "steps until the learning rate is final")
    adam_eps: float = option(1e-8, "Adam's epsilon", low=1e-30)
    clip_value: float | None = option(None, "clip each element of the gradient to this size", low=1e-30)
    clip_norm: float | None = option(None, "clip the norm of the whole gradient to this size", low=1e-30)

    def build(self, batch_size: int) -> chainer.Optimizer:
        return ops.Adam(self.learning_rate, eps=self.adam_eps, clip_value=self.clip_value, clip_norm=self.clip_norm)

    def schedule(self) -> Schedule | None:
        if self.final_learning_rate is None:
            return None
        return Linear(self.learning_rate, self.final_learning_rate, self.decay_steps)
