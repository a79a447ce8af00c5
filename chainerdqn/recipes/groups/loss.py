"""What is minimised."""

from dataclasses import dataclass

from chainerdqn._support.schema import option
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.recipes.groups.base import Settings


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
