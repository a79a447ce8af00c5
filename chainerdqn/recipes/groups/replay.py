"""What a return is, and what the replay keeps."""

from dataclasses import dataclass

import numpy as np

from chainerdqn._support.schema import Settings, option
from chainerdqn.agent.rewards import Rewards, Shaping
from chainerdqn.agent.schedules import SHORTEST, Linear, Schedule
from chainerdqn.envs.signature import Signature
from chainerdqn.replay import ReplayBuffer


@dataclass(frozen=True, kw_only=True)
class DiscountSettings(Settings):
    gamma: float = option(0.99, "the discount per step", high=1, fixed=True)


@dataclass(frozen=True, kw_only=True)
class ReturnSettings(DiscountSettings):
    rewards: Rewards = option(
        "clip", "what is learnt from: raw or clipped rewards, their root, or their 3/4 power", fixed=True
    )
    life_loss: bool = option(
        False, 'a fall in info["lives"] ends the return, though not the game; on for Atari games', fixed=True
    )
    life_cost: float = option(
        0.0,
        "what a lost life takes from the reward that is learnt; giving it turns life_loss on",
        high=1e6,
        fixed=True,
        formerly=0.0,
    )

    def shaping(self) -> Shaping:
        return Shaping(self.rewards, self.life_cost)


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(Settings):
    capacity: int = option(100_000, "transitions in the replay", low=1, fixed=True)
    batch_size: int = option(32, "transitions in each update", low=1, high=4096, at_most="capacity")
    n_step: int = option(1, "rewards in each return", low=1, high=256, fixed=True, at_most="capacity")
    alpha: float = option(0.0, "the priority exponent; 0: uniform replay", high=1, fixed=True)
    beta: float = option(0.4, "the importance-weight exponent at the start; it rises to 1", high=1)
    beta_steps: int = option(500_000, "steps until beta is 1", scales_down_to=SHORTEST)
    compress: bool = option(
        True, "keep the replay's frames compressed, which changes no result", incidental=True, formerly=False
    )

    def build(self, signature: Signature, gamma: float, envs: int, rng: np.random.Generator) -> ReplayBuffer:
        return ReplayBuffer(
            self.capacity,
            signature.frame_shape,
            signature.dtype,
            stack=signature.stack,
            n_step=self.n_step,
            gamma=gamma,
            alpha=self.alpha,
            streams=envs,
            seed=rng,
            goal_size=signature.goal_size,
            compress=self.compress,
            action_shape=signature.heads.shape,
            extras=signature.extras,
        )

    def betas(self) -> Schedule:
        return Linear(self.beta, 1.0, self.beta_steps)
