"""How actions are chosen while training."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.agent import schedules
from chainerdqn.agent.exploration import Boltzmann, EpsilonGreedy, Explorer
from chainerdqn.recipes.groups.base import Settings, require_order


class Exploration(NamedTuple):
    explorer: Explorer
    # The chance of starting to hold a random action.
    detours: float = 0.0
    random_steps: int = 0


@dataclass(frozen=True, kw_only=True)
class ExplorationSettings(Settings):
    random_warmup: bool = option(True, "act at random during the warm-up, and start the epsilon schedule after it")
    exploration: Literal["epsilon", "boltzmann"] = option("epsilon", "with boltzmann, epsilon is the temperature")
    schedule: Literal["linear", "tanh", "exponential"] = option("linear", "how epsilon falls")
    epsilon_start: float = option(1.0, "epsilon at the start")
    epsilon_end: float = option(0.02, "epsilon at the end")
    epsilon_steps: int = option(50_000, "steps of the linear or tanh schedule")
    epsilon_restart: int | None = option(None, "restart the linear or tanh schedule every so many steps", low=1)
    epsilon_decay: float = option(0.9996, "the exponential schedule's factor per step", high=1)
    detours: float = option(
        0.0, "the chance of starting to hold a random action; less in later envs", high=1, formerly=0.0
    )

    def check(self) -> None:
        require_order(vars(self), "epsilon_end", "epsilon_start")
        if self.exploration == "epsilon" and self.epsilon_start > 1:
            raise InputError(f"epsilon_start is a probability, not {self.epsilon_start}", "give at most 1")
        if self.schedule == "exponential" and self.epsilon_restart:
            raise InputError("the exponential schedule does not restart", "choose --schedule tanh or linear")

    def build(self, warmup: int) -> Exploration:
        delay = warmup if self.random_warmup else 0
        kind = Boltzmann if self.exploration == "boltzmann" else EpsilonGreedy
        return Exploration(kind(self._schedule(delay)), self.detours, delay)

    def _schedule(self, delay: int) -> schedules.Schedule:
        if self.schedule == "exponential":
            return schedules.Exponential(self.epsilon_start, self.epsilon_end, self.epsilon_decay, delay)
        shape = schedules.Tanh if self.schedule == "tanh" else schedules.Linear
        return shape(self.epsilon_start, self.epsilon_end, self.epsilon_steps, delay, self.epsilon_restart)
